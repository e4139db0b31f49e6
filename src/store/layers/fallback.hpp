#pragma once

#include "store/memory/memory_store.hpp"
#include "store/store.hpp"

namespace penstock::store {

// Counts in this process the limits that the shared store failed for, where their failure mode asks for that.
// Each of the `instances` processes then admits its share of a limit. Not thread-safe.
class Fallback final : public Layer {
 public:
  Fallback(Store& shared, memory::MemoryStore& local, std::int64_t instances)
      : shared_(shared), local_store_(local), instances_(instances) {}

  void submit(Completion completion) override;

 private:
  void on_answer(Completion completion, std::int64_t changed_locally) override;
  void count_locally(const Completion& completion);
  void add_share(const LimitRequest& limit);

  Store& shared_;
  memory::MemoryStore& local_store_;
  std::int64_t instances_;
  Pending local_;
};

}  // namespace penstock::store
