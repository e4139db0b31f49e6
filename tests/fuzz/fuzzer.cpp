// libFuzzer's way in. PENSTOCK_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>

#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  static const char* const name = std::getenv("PENSTOCK_FUZZ_TARGET");
  static const penstock::fuzz::Target target = penstock::fuzz::targets().at(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
