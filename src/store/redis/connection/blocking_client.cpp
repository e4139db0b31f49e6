#include "store/redis/connection/blocking_client.hpp"

namespace penstock::store::redis {

BlockingClient::BlockingClient(net::Loop& loop, Context& context, const net::Endpoint& server)
    : loop_(loop),
      timeout_(context.options.timeout),
      connection_(loop, &context.secrets, [this](const net::CloseReason& why) { failure = why.text; }) {
  const Location& location = context.options.location;
  connection_.open(server, location.credentials, timeout_);
  if (location.database != 0) {
    send({"SELECT", std::to_string(location.database)});
  }
}

void BlockingClient::send(const std::vector<std::string_view>& words) {
  connection_.send(words, [this](const Reply& reply) {
    if (reply.is_error()) {
      failure = explain(reply.text()).text;
    }
  });
}

void BlockingClient::ask(const std::vector<std::string_view>& words,
                         const RedisConnection::OnReply& on_reply) {
  if (failure) {
    return;
  }
  connection_.send(words, on_reply);
  if (!loop_.run_until([this] { return failure || connection_.silent_since() == Deadline::max(); },
                       Monotonic::now() + timeout_)) {
    failure = "no reply" + connection_.hint();
  }
  if (failure) {
    connection_.close();
  }
}

}  // namespace penstock::store::redis
