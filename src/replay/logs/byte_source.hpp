#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "penstock/result.hpp"

namespace penstock::replay {

// The text of a file or a pipe in UTF-8, whether it is compressed with gzip or saved as UTF-16.
class ByteSource {
 public:
  // `-` is standard input.
  static Result<ByteSource> open(const std::string& path);

  ByteSource(ByteSource&& other) noexcept;
  ~ByteSource();

  // Appends some. Returns whether there was any.
  Result<bool> read(std::string& out);

  // Of the file's own bytes. A pipe's size is 0.
  [[nodiscard]] std::int64_t position() const;
  [[nodiscard]] std::int64_t size() const;

 private:
  class Impl;
  explicit ByteSource(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace penstock::replay
