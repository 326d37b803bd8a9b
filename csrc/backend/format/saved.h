// torch.save writes a storage's logical bytes, and its layout as tensor metadata under the vendor's
// keys. Loading onto the device packs it again; loading onto the CPU needs no softnpu.
#pragma once

namespace softnpu {

void install_saved_formats();

}  // namespace softnpu
