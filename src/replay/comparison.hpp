#pragma once

#include <boost/json/array.hpp>
#include <memory>

#include "store/transaction.hpp"

namespace penstock::replay {

// Runs each limit by itself under all five algorithms, at its own rate.
class Comparison {
 public:
  Comparison();
  ~Comparison();

  // Takes a Charge that has a time, whatever its verdict.
  void add(const store::Transaction& transaction);

  // One entry for each limit and each rate that overrides give it.
  [[nodiscard]] boost::json::array describe() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace penstock::replay
