// Tells the checker and the debugger of a read or a write outside a texture.
#pragma once

extern "C" {
void __wb_reads_outside(const void* texels, int x, int y, int z);
void __wb_writes_outside(const void* texels, int x, int y, int z);
}

#undef __WB_IN_TEXTURE
#define __WB_IN_TEXTURE(otherwise, texels, p) \
  (texels.holds(p.x, p.y, p.z) ? (void)0 : otherwise(texels.start, p.x, p.y, p.z))
