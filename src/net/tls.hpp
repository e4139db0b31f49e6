#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "net/tls_options.hpp"
#include "penstock/result.hpp"

struct ssl_ctx_st;
struct ssl_st;

namespace penstock::net {

// Certificates and settings, loaded once. Thread-safe, and cheap to copy.
class TlsContext {
 public:
  enum class Role : std::uint8_t { client, server };

  static Result<TlsContext> load(Role role, const TlsOptions& options);

  // For a server, before any session: agrees to HTTP/2 in the handshake, as gRPC's clients demand.
  void offer_http2();

 private:
  friend class TlsSession;

  std::shared_ptr<ssl_ctx_st> context_;
  Role role_ = Role::client;
  std::string server_name_;
};

// TLS without a socket: bytes go in and bytes come out.
class TlsSession {
 public:
  // A client verifies that the certificate is for `host`, unless the context names another.
  TlsSession(const TlsContext& context, const std::string& host);

  // Takes bytes from the peer. Appends what they held to `plain`, and what the peer must be sent to
  // `wire`. Returns why the session has failed, if it has.
  std::optional<std::string> receive(std::string_view bytes, std::string& plain, std::string& wire);

  // Requires established().
  void send(std::string_view plain, std::string& wire);
  void shut_down(std::string& wire);

  [[nodiscard]] bool certificate_refused() const;
  [[nodiscard]] bool established() const;
  [[nodiscard]] bool holds_input() const;  // Part of a record has arrived.
  [[nodiscard]] bool ended() const;        // The peer has said that it will send no more.

 private:
  void take_output(std::string& wire);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
};

}  // namespace penstock::net
