from nnkit._ext.primitives cimport ChannelFunction


cdef ChannelFunction channel_function(int operation, ptrdiff_t itemsize, bint planar) except NULL
