"""What follows a convolution or a linear layer, done to each block while it is in the cache."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from nnkit._ext.arithmetic cimport ceil_div, even_block
from nnkit._ext.family cimport table_for
from nnkit._ext.lookahead cimport TARGET, WEIGHTS
from nnkit._ext.map cimport code_of, map_table
from nnkit._ext.map_blocks cimport BLOCK_BYTES, MAX_SLOTS, VECTOR_BYTES, Step
from nnkit._ext.tensor cimport elements, pixel_rows, require

cdef enum:
    MOST_TEMPORARIES = 8


@cython.final
cdef class Epilogue:
    """``y = clip(y * scale + shift + residual, low, high)``, then ``y = program(y, *operands)``.

    ``scale`` and ``shift`` have an element for each channel, or are both None. An operand is such
    an array, a number, or an image like the ``target``, as the residual is unless it is None.
    """

    def __cinit__(
        self, target, scale, shift, residual, double low, double high, program, tuple operands
    ):
        cdef Finish *f = &self.finish
        self.target = pixel_rows(target, True)
        self.kept = target, scale, shift, residual, program, operands
        f.itemsize = self.target.itemsize
        f.simd, f.table = <const EpilogueTable *>table_for(f.itemsize), map_table(f.itemsize)
        require((scale is None) == (shift is None), "a scale with its shift")
        f.affine.y, f.affine.stride = self.target.data, self.target.stride[3]
        f.affine.scale = elements(scale, self.target.channels, f.itemsize, False)
        f.affine.shift = elements(shift, self.target.channels, f.itemsize, False)
        f.affine.low, f.affine.high = low, high
        cdef Rows rows
        if residual is not None:
            rows = rows_of(&self.target, residual)
            f.affine.residual, f.affine.residual_stride = rows.data, rows.row_stride
        f.has_affine = not (scale is residual is None and -low == high == INFINITY)
        if program is not None:
            f.code = code_of(program)
            set_operands(f, &self.target, operands)
            self.after_tail, f.after_tail = f[0], &self.after_tail
            self.after_tail.has_affine = False
        f.fits_tail = f.has_affine and f.affine.residual_stride in (0, f.affine.stride)


cdef Rows rows_of(const Image *target, array) except *:
    if array.ndim == 1:
        return Rows(elements(array, target.channels, target.itemsize, False), 0, -1)
    cdef Image found = pixel_rows(array, False)
    require(found.itemsize == target.itemsize and found.channels == target.channels, "like images")
    for i in range(4):
        require(found.extent[i] == target.extent[i], "like images")
    return Rows(found.data, found.stride[3], -1)


cdef int set_operands(Finish *f, const Image *target, tuple operands) except -1:
    cdef const Code *code = f.code
    cdef int slot, lane
    require(code.result_count == 1 and code.input_count == 1 + len(operands), "a program's inputs")
    require(code.slot_count - code.operand_count <= MOST_TEMPORARIES, "fewer temporaries")
    require(not code.needs_rows, "an elementwise program")
    f.operands[0] = f.operands[1] = Rows(target.data, target.stride[3], -1)
    constants = [code.constants[slot] for slot in range(code.operand_count - 1 - code.input_count)]
    for slot, operand in enumerate([*operands, *constants], 2):
        if not isinstance(operand, (float, int)):
            f.operands[slot] = rows_of(target, operand)
            continue
        f.operands[slot] = Rows(&f.numbers[slot][0], 0, 0)
        for lane in range(REPEATED_BYTES // f.itemsize):
            if f.itemsize == 4:
                (<float *>f.numbers[slot])[lane] = operand
            else:
                (<double *>f.numbers[slot])[lane] = operand
    return 0


cdef const Finish *finish_of(Epilogue epilogue, const Image *target) except? NULL:
    """Returns what tasks need of an epilogue, which must be this target's. NULL is for None."""
    if epilogue is None:
        return NULL
    cdef const Image *own = &epilogue.target
    cdef bint is_same = own.data == target.data and own.channels == target.channels
    for i in range(4):
        is_same &= own.extent[i] == target.extent[i] and own.stride[i] == target.stride[i]
    require(is_same and own.itemsize == target.itemsize, "the target's own epilogue")
    return &epilogue.finish


cdef const Finish *take_tail(
    const Finish *finish, ptrdiff_t channel, Tail *room, const Tail **tail
) noexcept nogil:
    """Points ``tail`` at what a kernel can do in registers from that channel on, if anything.
    Returns the rest."""
    tail[0] = NULL
    if finish == NULL or not finish.fits_tail:
        return finish
    cdef const Affine *a = &finish.affine
    cdef ptrdiff_t offset = channel * finish.itemsize
    room[0], tail[0] = Tail(NULL, NULL, NULL, a.low, a.high), room
    if a.scale != NULL:
        room.scale, room.shift = a.scale + offset, a.shift + offset
    if a.residual != NULL:
        room.residual = a.residual + offset
    return finish.after_tail


cdef void aim_at_residual(Lookahead *ahead, const Finish *finish) noexcept nogil:
    """Weights that stay in the cache leave their stream to a residual that lies as the target."""
    if finish != NULL and finish.fits_tail and finish.affine.residual != NULL:
        ahead.streams[WEIGHTS] = ahead.streams[TARGET]
        ahead.streams[WEIGHTS].row += finish.affine.residual - finish.affine.y


cdef void run_code(
    const Finish *f, ptrdiff_t pixel, ptrdiff_t step, ptrdiff_t rows, ptrdiff_t channel,
    ptrdiff_t columns,
) noexcept nogil:
    cdef const Code *code = f.code
    cdef char buffers[MOST_TEMPORARIES * BLOCK_BYTES + VECTOR_BYTES]
    cdef char *buffer = buffers + (-<ptrdiff_t>buffers & VECTOR_BYTES - 1)
    cdef Rows values[MAX_SLOTS]
    cdef const Step *each
    cdef int i
    for i in range(code.operand_count):
        values[i] = f.operands[i]
        values[i].data += pixel * values[i].row_stride + (channel * f.itemsize & values[i].step)
        values[i].row_stride *= step
    for i in range(code.operand_count, code.slot_count):
        values[i] = Rows(buffer + (i - code.operand_count) * BLOCK_BYTES, columns * f.itemsize, -1)
    for i in range(code.step_count):
        each = &code.steps[i]
        f.table.operations[each.operation].run(values, each.slots, NULL, rows, columns)


cdef void finish_run(
    const Finish *finish, ptrdiff_t offset, ptrdiff_t step, ptrdiff_t count, ptrdiff_t channel,
    ptrdiff_t channels,
) noexcept nogil:
    """Finishes some channels of ``count`` pixels, from that offset into the target on and that
    many bytes apart. It does nothing for NULL."""
    if finish == NULL:
        return
    cdef Affine a = finish.affine
    cdef ptrdiff_t pixel = offset // a.stride, pixel_step = step // a.stride
    cdef ptrdiff_t size = finish.itemsize
    if finish.has_affine:
        a.y, a.rows, a.columns, a.stride = a.y + offset + channel * size, count, channels, step
        if a.scale != NULL:
            a.scale, a.shift = a.scale + channel * size, a.shift + channel * size
        if a.residual != NULL:
            a.residual += pixel * a.residual_stride + channel * size
            a.residual_stride *= pixel_step
        finish.simd.affine(&a)
    if finish.code == NULL:
        return
    cdef ptrdiff_t i, j, width = min(channels, BLOCK_BYTES // size)
    cdef ptrdiff_t height = even_block(count, BLOCK_BYTES // size // width)
    cdef uint64_t mode = finish.table.keep_denormals() if finish.code.needs_denormals else 0
    for i in range(ceil_div(count, height)):
        for j in range(ceil_div(channels, width)):
            run_code(
                finish, pixel + i * height * pixel_step, pixel_step,
                min(height, count - i * height), channel + j * width,
                min(width, channels - j * width),
            )
    if finish.code.needs_denormals:
        finish.table.set_float_mode(mode)


cdef void finish_pixels(
    const Finish *finish, const ptrdiff_t *offsets, ptrdiff_t count, ptrdiff_t channel,
    ptrdiff_t channels,
) noexcept nogil:
    """``finish_run`` for each evenly spaced run among the pixels at these offsets."""
    cdef ptrdiff_t first = 0, stop, step
    while finish != NULL and first < count:
        stop = min(first + 2, count)
        step = offsets[stop - 1] - offsets[first]
        while stop < count and offsets[stop] - offsets[stop - 1] == step:
            stop += 1
        finish_run(finish, offsets[first], step, stop - first, channel, channels)
        first = stop
