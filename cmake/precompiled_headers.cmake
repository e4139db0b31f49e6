# Precompiles the headers that nearly every file reads, and any more that the call names.
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns that off, as the linters do to catch a missing #include.
function(penstock_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <charconv> <chrono> <deque> <functional>
                            <list> <map> <memory> <mutex> <optional> <span> <string> <unordered_map> <unordered_set>
                            <variant> <vector> <fmt/core.h> ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # Without this, ccache could never reuse the precompiled file.
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
  endif()
endfunction()
