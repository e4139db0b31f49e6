#include "net/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/log.hpp"

namespace penstock::net {
namespace {

std::string last_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) {
    return describe_errno(ERR_GET_REASON(code));
  }
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

Error unusable(std::string_view what, const std::string& path) {
  return make_error("bad_tls", "cannot use {} as {}: {}; give a readable PEM file", path, what, last_error());
}

}  // namespace

Result<TlsContext> TlsContext::load(Role role, const TlsOptions& options) {
  TlsContext made;
  made.role_ = role;
  made.server_name_ = options.server_name;
  made.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* const context = made.context_.get();
  if (context == nullptr) {
    return Error{"bad_tls", "cannot set up TLS: " + last_error()};
  }
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  // An encrypted key must fail, not wait for a passphrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (!options.ca_file.empty()) {
    if (SSL_CTX_load_verify_file(context, options.ca_file.c_str()) != 1) {
      return unusable("ca_file", options.ca_file);
    }
  } else if (role == Role::client) {
    // OpenSSL would pass over a missing file, and then refuse every certificate without saying why.
    const char* const chosen = std::getenv(X509_get_default_cert_file_env());
    if (chosen != nullptr && ::access(chosen, R_OK) != 0) {
      log::warn(fmt::format("cannot read {}, which SSL_CERT_FILE names: {}", chosen, describe_errno(errno)));
    }
    SSL_CTX_set_default_verify_paths(context);
  }
  if (role == Role::client || !options.ca_file.empty()) {
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  if (!options.cert_file.empty()) {
    if (SSL_CTX_use_certificate_chain_file(context, options.cert_file.c_str()) != 1) {
      return unusable("cert_file", options.cert_file);
    }
    if (SSL_CTX_use_PrivateKey_file(context, options.key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1) {
      return unusable("the certificate's unencrypted key", options.key_file);
    }
  }
  return made;
}

void TlsContext::offer_http2() {
  const auto choose = [](SSL* /*ssl*/, const unsigned char** chosen, unsigned char* size,
                         const unsigned char* offers, unsigned offers_size, void* /*user*/) {
    for (unsigned at = 0; at + 2 < offers_size; at += offers[at] + 1U) {
      if (offers[at] == 2 && offers[at + 1] == 'h' && offers[at + 2] == '2') {
        *chosen = &offers[at + 1];
        *size = 2;
        return SSL_TLSEXT_ERR_OK;
      }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
  };
  SSL_CTX_set_alpn_select_cb(context_.get(), choose, nullptr);
}

TlsSession::TlsSession(const TlsContext& context, const std::string& host)
    : ssl_(SSL_new(context.context_.get()), SSL_free) {
  if (!ssl_) {
    throw std::bad_alloc();
  }
  SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (context.role_ == TlsContext::Role::server) {
    SSL_set_accept_state(ssl_.get());
    return;
  }
  SSL_set_connect_state(ssl_.get());
  std::string name = context.server_name_.empty() ? host : context.server_name_;
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl_.get()), name.c_str()) != 1) {
    SSL_set_hostflags(ssl_.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    // With no name set, any certificate from the authority would pass.
    if (name.empty() || SSL_set1_host(ssl_.get(), name.c_str()) != 1) {
      SSL_set1_host(ssl_.get(), "invalid");
    }
    SSL_ctrl(ssl_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, name.data());
  }
}

std::optional<std::string> TlsSession::receive(std::string_view bytes, std::string& plain,
                                               std::string& wire) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
  std::array<char, 16384> block;
  int size = 0;
  while ((size = SSL_read(ssl_.get(), block.data(), static_cast<int>(block.size()))) > 0) {
    plain.append(block.data(), static_cast<std::size_t>(size));
  }
  const int status = SSL_get_error(ssl_.get(), size);
  take_output(wire);
  if (status == SSL_ERROR_WANT_READ || status == SSL_ERROR_ZERO_RETURN) {
    return std::nullopt;
  }
  if (certificate_refused()) {
    return fmt::format("its TLS certificate was refused: {}",
                       X509_verify_cert_error_string(SSL_get_verify_result(ssl_.get())));
  }
  return "TLS failed: " + last_error();
}

void TlsSession::send(std::string_view plain, std::string& wire) {
  std::size_t written = 0;
  SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &written);
  take_output(wire);
}

void TlsSession::shut_down(std::string& wire) {
  SSL_shutdown(ssl_.get());
  take_output(wire);
}

bool TlsSession::certificate_refused() const { return SSL_get_verify_result(ssl_.get()) != X509_V_OK; }

bool TlsSession::established() const { return SSL_is_init_finished(ssl_.get()) == 1; }

bool TlsSession::holds_input() const {
  // Between a record's header and its body, OpenSSL counts nothing as pending.
  return SSL_has_pending(ssl_.get()) == 1 || std::string_view(SSL_rstate_string(ssl_.get())) == "RB";
}

bool TlsSession::ended() const { return (SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) != 0; }

void TlsSession::take_output(std::string& wire) {
  BIO* const bio = SSL_get_wbio(ssl_.get());
  const std::size_t size = BIO_ctrl_pending(bio);
  if (size > 0) {
    wire.resize(wire.size() + size);
    BIO_read(bio, &wire[wire.size() - size], static_cast<int>(size));
  }
}

}  // namespace penstock::net
