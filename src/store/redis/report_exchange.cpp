#include "store/redis/report_exchange.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/redis/topology/router.hpp"

namespace penstock::store::redis {
namespace {

// A read takes this many keys at a time, so that a check behind it on the connection waits for little.
constexpr std::size_t keys_per_read = 16;
static_assert(ReportExchange::max_instances % keys_per_read == 0);

// One call to publish() tries no more keys than this. The next call goes on from there.
constexpr std::size_t keys_per_claim = 8;

constexpr Micros reply_timeout = std::chrono::seconds{1};

}  // namespace

ReportExchange::ReportExchange(net::Loop& loop, Context& context, Router& router, std::string topic,
                               Micros lifetime, OnFailure on_publish_failure)
    : context_(context),
      router_(router),
      topic_(std::move(topic)),
      lifetime_seconds_(std::to_string(ceil_seconds(lifetime))),
      on_publish_failure_(std::move(on_publish_failure)),
      owner_line_(random_hex(8) + '\n'),
      own_key_(stable_hash(owner_line_) % max_instances),
      read_timer_(loop, [this] { finish_read(Error{"store_unavailable", "Redis did not answer in time"}); }) {
}

std::string ReportExchange::key(std::size_t number) const {
  return fmt::format("{}:{{{}}}:{}:v1", context_.options.prefix, topic_, number);
}

std::string ReportExchange::describe(const Reply& error) const {
  if (is_resharding(context_, error.text())) {
    router_.refresh();
  }
  return explain(error.text()).text;
}

void ReportExchange::publish(std::string_view report) {
  value_ = owner_line_ + std::string(report);
  ++publish_number_;
  claim_key(keys_per_claim);
}

// Two instances may both find a key free, and both write it. The next time, the one that lost moves on.
void ReportExchange::claim_key(std::size_t keys_left) {
  Session* const session = router_.ready_session_for(topic_);
  if (session == nullptr) {
    return;
  }
  session->connection().send(
      {"MGET", key(own_key_)}, [=, this, number = publish_number_](const Reply& reply) {
        if (number != publish_number_) {
          return;
        }
        const std::string_view stored = reply[0].text();
        if (reply.is_error()) {
          on_publish_error(reply);
        } else if (stored.empty() || stored.starts_with(owner_line_)) {
          keys_found_taken_ = 0;
          if (stored != value_) {
            write(*session);
          }
        } else {
          own_key_ = (own_key_ + 1) % max_instances;
          if (++keys_found_taken_ % max_instances == 0) {
            on_publish_failure_(fmt::format("{} other instances have taken every key", max_instances));
          } else if (keys_left > 1) {
            claim_key(keys_left - 1);
          }
        }
      });
  session->watch();
}

void ReportExchange::write(Session& session) {
  session.connection().send({"SETEX", key(own_key_), lifetime_seconds_, value_}, [this](const Reply& reply) {
    if (reply.is_error()) {
      on_publish_error(reply);
    }
  });
  session.watch();
}

void ReportExchange::on_publish_error(const Reply& error) { on_publish_failure_(describe(error)); }

void ReportExchange::read(OnRead on_read) {
  on_read_ = std::move(on_read);
  reports_.clear();
  read_from(0);
}

void ReportExchange::read_from(std::size_t first) {
  Session* const session = router_.ready_session_for(topic_);
  if (session == nullptr) {
    finish_read(Error{"store_unavailable", "Redis is not connected"});
    return;
  }
  std::vector<std::string> words{"MGET"};
  for (std::size_t i = 0; i < keys_per_read; ++i) {
    words.push_back(key(first + i));
  }
  read_timer_.start_in(reply_timeout);
  session->connection().send({words.begin(), words.end()}, [this, first,
                                                            number = read_number_](const Reply& reply) {
    if (number != read_number_) {
      return;
    }
    if (reply.is_error()) {
      finish_read(Error{"store_unavailable", describe(reply)});
      return;
    }
    for (std::size_t i = 0; i < reply.size(); ++i) {
      if (std::string_view stored = reply[i].text(); !stored.empty() && !stored.starts_with(owner_line_)) {
        take_until(stored, '\n');
        reports_.emplace_back(stored.substr(0, max_report_bytes));
      }
    }
    if (first + keys_per_read < max_instances) {
      read_from(first + keys_per_read);
    } else {
      finish_read(std::move(reports_));
    }
  });
  session->watch();
}

void ReportExchange::finish_read(Result<std::vector<std::string>> result) {
  ++read_number_;
  read_timer_.cancel();
  std::exchange(on_read_, nullptr)(std::move(result));
}

}  // namespace penstock::store::redis
