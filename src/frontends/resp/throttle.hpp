#pragma once

#include "algorithms/gcra.hpp"
#include "engine/job.hpp"
#include "net/resp/codec.hpp"

// CL.THROTTLE, as redis-cell reads and answers it.
namespace penstock::server::resp {

using net::resp::Words;

struct Throttle {
  algorithms::Rule rule{.algorithm = algorithms::Gcra::description.id, .count = 1, .window = Micros{1}};
  std::int64_t quantity = 1;  // 0 only reads, and a negative quantity is a credit.
};

// An error's message is the whole text of its reply.
Result<Throttle> read_throttle(const Words& words);

// Starts the job, and gives it the throttle's one limit. `key_suffix` stands for the connection's database.
void fill_job(engine::Job& job, const policy::PolicySet& set, std::string_view key,
              std::string_view key_suffix, const Throttle& throttle);

// Requires a job that has been decided, and a quantity of 0 or more.
void append_reply(std::string& out, const engine::Job& job, std::int64_t quantity);

}  // namespace penstock::server::resp
