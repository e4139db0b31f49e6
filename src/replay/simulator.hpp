#pragma once

#include <map>

#include "config/config.hpp"
#include "engine/worker.hpp"
#include "frontends/json/read.hpp"
#include "policy/resolver.hpp"
#include "replay/logs/batch.hpp"

namespace penstock::replay {

// Runs one policy file on its own engine and the log's clock. It touches no live state: it reads no snapshot,
// and on Redis it uses its own prefix.
class Simulator {
 public:
  static Result<std::unique_ptr<Simulator>> open(config::Config config, const FieldMap& field_map);

  // Fills the job for a request or a check, or says why it cannot.
  std::optional<Error> prepare(const Record& record);

  // Fails only if Redis does. A full memory store is part of what a replay shows.
  // If `brief_if_allowed`, a plain admission gets no more than its reason.
  std::optional<Error> decide(bool brief_if_allowed = true);

  // Removes its keys from Redis.
  std::optional<Error> close() { return worker_.remove_all_keys(); }

  [[nodiscard]] const engine::Job& job() const { return job_; }
  [[nodiscard]] bool is_check() const {
    return job_.transaction().is<store::Charge>() && job_.purpose() == engine::Purpose::check;
  }
  [[nodiscard]] const policy::Route* route() const { return resolver_.routes().first; }
  [[nodiscard]] const policy::Matches& routes() const { return resolver_.routes(); }
  [[nodiscard]] const policy::PolicySet& policies() const { return *set_; }

  // Returns the caveats for the report.
  [[nodiscard]] std::vector<std::string> notes() const;

 private:
  Simulator(std::shared_ptr<const policy::PolicySet> policies, std::unique_ptr<engine::Engine> engine,
            const FieldMap& field_map);

  std::optional<Error> prepare_check(std::string_view text);
  std::optional<Error> prepare_request(const Record& record);
  void read_attributes(const Record& record);
  void label_ticket();
  void note_renewal();
  [[nodiscard]] Error store_failure() const;

  struct Hold {
    std::string ticket;
    Instant ends_at;
  };

  std::shared_ptr<const policy::PolicySet> set_;
  std::unique_ptr<engine::Engine> engine_;
  net::Loop loop_;
  engine::Job job_;
  engine::Worker worker_;
  json::CheckReader reader_;
  Check check_;
  policy::Resolver resolver_;
  std::vector<std::size_t> slots_;  // By attribute.
  std::vector<bool> seen_;          // By attribute: whether some request had it.
  bool decided_ = false;
  bool had_requests_ = false;
  std::int64_t bad_clients_ = 0;
  std::string first_bad_client_;
  bool had_paths_ = false;
  bool dropped_concurrency_ = false;
  bool routeless_;
  std::size_t records_ = 0;
  std::int64_t events_ = 0;
  std::map<std::string, Hold> holds_;  // By label.
  std::size_t next_pruning_ = 0;
  std::string empty_ticket_;
};

}  // namespace penstock::replay
