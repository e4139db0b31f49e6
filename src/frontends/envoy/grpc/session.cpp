#include "frontends/envoy/grpc/session.hpp"

#include <nghttp2/nghttp2.h>

#include <array>
#include <new>

#include "base/text.hpp"

namespace penstock::server::grpc {
namespace {

constexpr std::size_t max_header_bytes = 64 << 10;
constexpr std::size_t header_overhead = 32;  // As HTTP/2 counts it.
constexpr std::size_t max_resets = 1000;
constexpr std::int32_t connection_window = 1 << 20;

// nghttp2 copies the name and the value unless `is_static`, and writes to neither.
nghttp2_nv field(std::string_view name, std::string_view value, bool is_static = true) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  constexpr std::uint8_t borrowed = NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE;
  return {bytes(name), bytes(value), name.size(), value.size(), is_static ? borrowed : std::uint8_t{0}};
}

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

bool ends_stream(const nghttp2_frame& frame) {
  return (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) &&
         (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

bool starts_request(const nghttp2_frame& frame) {
  return frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
}

}  // namespace

struct Session::Callbacks {
  static Session& self(void* user) { return *static_cast<Session*>(user); }

  static Stream* stream_of(nghttp2_session* session, std::int32_t id) {
    return static_cast<Stream*>(nghttp2_session_get_stream_user_data(session, id));
  }

  static void count_reset(Session& owner) {
    if (++owner.resets_ > max_resets) {
      nghttp2_session_terminate_session(owner.session_, NGHTTP2_ENHANCE_YOUR_CALM);
    }
  }

  static int on_begin_headers(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    self(user).header_bytes_ = 0;
    if (!starts_request(*frame)) {
      return 0;
    }
    Stream* const stream = self(user).events_.on_begin();
    if (stream == nullptr) {
      return nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
    }
    stream->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(session, stream->id, stream);
  }

  static int on_header(nghttp2_session* session, const nghttp2_frame* frame, const std::uint8_t* name,
                       std::size_t name_size, const std::uint8_t* value, std::size_t value_size,
                       std::uint8_t /*flags*/, void* user) {
    self(user).header_bytes_ += name_size + value_size + header_overhead;
    if (self(user).header_bytes_ > max_header_bytes) {
      return nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM);
    }
    if (Stream* const stream = starts_request(*frame) ? stream_of(session, frame->hd.stream_id) : nullptr) {
      self(user).events_.on_header(*stream, text_of(name, name_size), text_of(value, value_size));
    }
    return 0;
  }

  static int on_data(nghttp2_session* session, std::uint8_t /*flags*/, std::int32_t id,
                     const std::uint8_t* bytes, std::size_t size, void* user) {
    if (Stream* const stream = stream_of(session, id)) {
      self(user).events_.on_data(*stream, text_of(bytes, size));
    }
    return 0;
  }

  static int on_frame(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    if (frame->hd.type == NGHTTP2_RST_STREAM) {
      count_reset(self(user));
    }
    if (Stream* const stream = stream_of(session, frame->hd.stream_id)) {
      if (starts_request(*frame)) {
        self(user).events_.on_head(*stream);
      }
      if (ends_stream(*frame)) {
        self(user).events_.on_end(*stream);
      }
    }
    return 0;
  }

  static int on_frame_sent(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    // A client can also make the server do the resetting, by breaking the protocol.
    if (frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code != NGHTTP2_NO_ERROR) {
      count_reset(self(user));
    }
    if (ends_stream(*frame) && nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id) == 0) {
      return nghttp2_submit_rst_stream(session, 0, frame->hd.stream_id, NGHTTP2_NO_ERROR);
    }
    return 0;
  }

  static int on_closed(nghttp2_session* session, std::int32_t id, std::uint32_t /*error*/, void* user) {
    if (Stream* const stream = stream_of(session, id)) {
      self(user).events_.on_closed(*stream);
    }
    return 0;
  }

  static ssize_t read_response(nghttp2_session* session, std::int32_t id, std::uint8_t* buffer,
                               std::size_t room, std::uint32_t* flags, nghttp2_data_source* source,
                               void* /*user*/) {
    Stream& stream = *static_cast<Stream*>(source->ptr);
    const std::size_t size = stream.response.copy(reinterpret_cast<char*>(buffer), room, stream.sent);
    stream.sent += size;
    if (stream.sent == stream.response.size() && !stream.streaming) {
      *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
      const nghttp2_nv status = field("grpc-status", "0");
      nghttp2_submit_trailer(session, id, &status, 1);
    } else if (size == 0) {
      return NGHTTP2_ERR_DEFERRED;
    }
    return static_cast<ssize_t>(size);
  }
};

Session::Session(Events& events) : events_(events) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_option* options = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, Callbacks::on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, Callbacks::on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::on_closed);
    nghttp2_option_set_no_closed_streams(options, 1);
    // The library's own bound is a few dozen a second, which a gateway's timeouts can pass.
    nghttp2_option_set_stream_reset_rate_limit(options, 4 * max_resets, 4 * max_resets);
    nghttp2_session_server_new2(&session_, callbacks, this, options);
  }
  nghttp2_option_del(options);
  nghttp2_session_callbacks_del(callbacks);
  if (session_ == nullptr) {
    throw std::bad_alloc();
  }
  const std::array<nghttp2_settings_entry, 3> settings{
      {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, max_streams},
       {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, max_header_bytes},
       {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}}};
  nghttp2_submit_settings(session_, 0, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, 0, 0, connection_window);
}

Session::~Session() { nghttp2_session_del(session_); }

void Session::receive(std::string_view bytes) {
  broken_ = broken_ || nghttp2_session_mem_recv(session_, reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                bytes.size()) < 0;
}

void Session::send(std::string& out, std::size_t max_bytes) {
  for (const std::size_t end = out.size() + max_bytes; out.size() < end && !broken_;) {
    const std::uint8_t* bytes = nullptr;
    const ssize_t size = nghttp2_session_mem_send(session_, &bytes);
    broken_ = size < 0;
    if (size <= 0) {
      return;
    }
    out += text_of(bytes, static_cast<std::size_t>(size));
  }
}

void Session::respond(Stream& stream) {
  const std::array head{field(":status", "200"), field("content-type", "application/grpc")};
  const nghttp2_data_provider body{.source = {.ptr = &stream}, .read_callback = Callbacks::read_response};
  nghttp2_submit_response(session_, stream.id, head.data(), head.size(), &body);
}

void Session::resume(const Stream& stream) { nghttp2_session_resume_data(session_, stream.id); }

void Session::fail(const Stream& stream, const Status& status, int http_status) {
  const std::string http_code = std::to_string(http_status);
  const std::string grpc_code = std::to_string(static_cast<int>(status.code));
  std::string message;
  append_percent_encoded(message, status.message, [](char c) { return c < ' ' || c > '~' || c == '%'; });
  const std::array head{field(":status", http_code, false), field("content-type", "application/grpc"),
                        field("grpc-accept-encoding", "identity"), field("grpc-status", grpc_code, false),
                        field("grpc-message", message, false)};
  nghttp2_submit_response(session_, stream.id, head.data(), head.size(), nullptr);
}

void Session::cancel(const Stream& stream) {
  nghttp2_submit_rst_stream(session_, 0, stream.id, NGHTTP2_CANCEL);
}

void Session::announce_end() { nghttp2_submit_shutdown_notice(session_); }

void Session::end() {
  nghttp2_submit_goaway(session_, 0, nghttp2_session_get_last_proc_stream_id(session_), NGHTTP2_NO_ERROR,
                        nullptr, 0);
}

bool Session::is_over() const {
  return broken_ || (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0);
}

}  // namespace penstock::server::grpc
