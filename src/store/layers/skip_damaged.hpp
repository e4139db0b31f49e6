#pragma once

#include <list>

#include "store/store.hpp"

namespace penstock::store {

// When a check fails because one limit's key holds a foreign value, this sends it again without that limit,
// so that the others are still counted. The damaged limit stays unread, and its failure mode applies. Not
// thread-safe.
class SkipDamaged final : public Layer {
 public:
  SkipDamaged(Store& inner, Micros timeout) : inner_(inner), timeout_(timeout) {}

  void submit(Completion completion) override;

 private:
  // The inner store's queue bounds their number.
  struct Retry {
    Completion whole;
    std::size_t skipped = 0;
    Pending rest;
  };

  void on_answer(Completion completion, std::int64_t deadline) override;
  void finish(std::list<Retry>::iterator retry);

  Store& inner_;
  Micros timeout_;
  std::list<Retry> retries_;
};

}  // namespace penstock::store
