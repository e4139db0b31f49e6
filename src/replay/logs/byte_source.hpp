#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "base/wide_text.hpp"
#include "penstock/result.hpp"

struct z_stream_s;

namespace penstock::replay {

// The text of a file or a pipe in UTF-8, whether it is compressed with gzip or saved as UTF-16.
class ByteSource {
 public:
  // `-` is standard input.
  static Result<ByteSource> open(const std::string& path);

  // Appends the next piece of text. Returns false at the end.
  Result<bool> read(std::string& out);

  // These count the file's own bytes. A pipe's size is 0.
  [[nodiscard]] std::int64_t position() const { return position_; }
  [[nodiscard]] std::int64_t size() const { return size_; }

 private:
  struct InflaterDeleter {
    void operator()(z_stream_s* inflater) const;
  };

  ByteSource() = default;

  void detect_encoding();
  bool decompress(std::string& out);
  void inflate_some(std::string& out);
  bool read_file(std::string& out);
  bool fail(std::string_view why);

  std::string path_;
  Descriptor file_;
  std::int64_t position_ = 0;
  std::int64_t size_ = 0;
  std::optional<Error> error_;  // Only the first is kept.
  std::string compressed_;
  std::string encoded_;
  std::unique_ptr<z_stream_s, InflaterDeleter> inflater_;  // Null unless the file is gzip.
  bool in_member_ = false;
  bool output_pending_ = false;
  WideDecoder decode_ = nullptr;
};

}  // namespace penstock::replay
