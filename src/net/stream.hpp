#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "net/endpoint.hpp"
#include "net/loop.hpp"
#include "net/tls.hpp"

namespace penstock::net {

inline constexpr std::string_view connect_timed_out = "connecting timed out";

// A TCP or Unix connection, with or without TLS. Destroying it closes it.
class Stream {
 public:
  // These are called from the loop, never from within a call to the stream, and may destroy it.
  class Events {
   public:
    virtual void on_open() {}                         // A stream that dials has connected.
    virtual void on_input() = 0;                      // More has arrived, or ended() has become true.
    virtual void on_drained() {}                      // What flush() could not send has gone.
    virtual void on_close(std::string_view why) = 0;  // It has failed. Nothing follows.

   protected:
    ~Events() = default;
  };

  // Reading pauses while `input_limit` bytes lie unconsumed. `tls` may be null.
  Stream(Loop& loop, Events& events, Descriptor accepted, const TlsContext* tls, std::size_t input_limit);

  // Resolves the host on another thread, and gives each of its addresses `patience` to answer. Output
  // may be flushed at once; it waits for the connection and for TLS.
  Stream(Loop& loop, Events& events, const Endpoint& to, Micros patience, const TlsContext* tls,
         std::size_t input_limit);

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Valid until control returns to the loop.
  [[nodiscard]] std::string_view input() const;
  void consume(std::size_t size);
  [[nodiscard]] bool ended() const;

  // Asks the kernel, so it sees an end that lies behind unread input.
  [[nodiscard]] bool peer_has_left();
  [[nodiscard]] bool is_broken();  // The same, but a peer that has only stopped sending does not count.

  // Whether nothing at all has come in that has not been consumed, not even an end.
  [[nodiscard]] bool is_quiet();

  // Append to this, then flush. The caller keeps it bounded by watching unsent().
  [[nodiscard]] std::string& output();
  void flush();
  [[nodiscard]] std::size_t unsent() const;

  // What the kernel still holds for the peer. While this changes, the peer is reading.
  [[nodiscard]] int in_transit();

  // Makes the close a reset, which no peer can take for a proper end.
  void abort();

  // Flushes, then tells the peer that no more will come.
  void finish();

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace penstock::net
