#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/time.hpp"
#include "penstock/limiter.hpp"

namespace penstock::json {

// Reads the body of a check, and stops at the first value that does not belong in one, so nothing nests
// deeper than two levels. Meant to be used again, which allocates little. Not thread-safe.
class CheckReader {
 public:
  CheckReader();
  ~CheckReader();

  // With `time`, the text is a record from a log, and must say when it happened.
  std::optional<Error> read(std::string_view text, Check& check, Instant* time = nullptr);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace penstock::json
