#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "penstock/result.hpp"
#include "server/http/message.hpp"

namespace penstock::server::http {

inline constexpr std::size_t max_head_bytes = 64 << 10;
inline constexpr std::size_t max_headers = 256;
inline constexpr std::size_t max_chunk_line_bytes = 8 << 10;  // A chunk's size line, or all the trailers.

// Why a message cannot be read, with the status that says so.
struct Fault {
  int status = 400;
  Error error;
};

// Reads HTTP/1.x requests without a socket. It refuses every framing that two servers could read
// differently. After a fault the connection is of no further use.
class RequestParser {
 public:
  enum class Step : std::uint8_t { need_more, done, failed };

  RequestParser();
  ~RequestParser();

  // Both remove what they have used from the front of `input`. The head stays valid until reset().
  Step read_head(std::string_view& input);
  // Appends the content, without its framing.
  Step read_body(std::string_view& input, std::string& body);

  // Gets ready for the next message.
  void reset();

  [[nodiscard]] const Head& head() const;
  [[nodiscard]] const Fault& fault() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace penstock::server::http
