#pragma once

#include "engine/worker.hpp"
#include "server/resp/wire.hpp"

// CL.THROTTLE, as redis-cell reads and answers it.
namespace penstock::server::resp {

struct Throttle {
  algorithms::Rule rule{.algorithm = algorithms::Algorithm::cell, .count = 1, .window = Micros{1}};
  std::int64_t quantity = 1;  // 0 only looks, and less gives back.
};

// An error's message is the whole text of its reply.
Result<Throttle> read_throttle(const Words& words);

// Clears the bill, and puts the one charge on it.
void write_bill(store::Bill& bill, const policy::PolicySet& set, std::int64_t database, std::string_view key,
                const Throttle& throttle);

// For a job that has been decided, with a quantity of 0 or more.
void append_reply(std::string& out, const engine::Job& job, std::int64_t quantity);

}  // namespace penstock::server::resp
