// What an instruction set's stub exports: the shared primitives, or the table of one family.
#pragma once

#if defined(FAMILY)
#include "family.h"
#include "kernels.h"  // the family's own, which defines table<T>()

#define EXPORT_INSTRUCTION_SET(name)                \
    static constexpr auto float32 = table<float>();  \
    static constexpr auto float64 = table<double>(); \
    extern "C" constexpr Family family_##name = {&float32, &float64};
#else
#include "table.h"
#endif
