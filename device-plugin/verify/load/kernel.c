#include "commands.h"

/* `chain(out, n)` does n dependent multiply-adds. It draws little power, so the GPU's clock is the same at any
 * duty cycle. The driver compiles it for its own GPU, from Maxwell on. */
const char PTX[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry chain(.param .u64 out, .param .u32 n) {\n"
    "  .reg .pred %more;\n"
    "  .reg .f32 %x;\n"
    "  .reg .u32 %left, %thread;\n"
    "  .reg .u64 %address, %offset;\n"
    "  ld.param.u32 %left, [n];\n"
    "  mov.u32 %thread, %tid.x;\n"
    "  cvt.rn.f32.u32 %x, %thread;\n"
    "AGAIN:\n"
    "  fma.rn.f32 %x, %x, 0f3F7FBE77, 0f3F800000;\n"
    "  sub.u32 %left, %left, 1;\n"
    "  setp.gt.s32 %more, %left, 0;\n"
    "  @%more bra AGAIN;\n"
    "  ld.param.u64 %address, [out];\n"
    "  cvta.to.global.u64 %address, %address;\n"
    "  mul.wide.u32 %offset, %thread, 4;\n"
    "  add.u64 %address, %address, %offset;\n"
    "  st.global.f32 [%address], %x;\n"
    "  ret;\n"
    "}\n";
