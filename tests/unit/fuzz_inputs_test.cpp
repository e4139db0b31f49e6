// Replays the fuzzer's seeds, and the inputs with which it found faults.

#include "base/file.hpp"
#include "support.hpp"
#include "targets.hpp"

namespace penstock::test {
namespace {

TEST(FuzzInputs, BreakNoPromise) {
  for (const auto& [name, target] : fuzz::targets()) {
    const std::vector<std::string> files =
        must(list_files(project_path("tests/fuzz/inputs/") + std::string(name)));
    EXPECT_FALSE(files.empty()) << name;
    for (const std::string& file : files) {
      target(must(read_file(file, 1 << 20)));
    }
  }
}

}  // namespace
}  // namespace penstock::test
