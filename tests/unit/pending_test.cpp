// The lifetimes that store/store.hpp promises.

#include "support.hpp"

namespace penstock::test {
namespace {

class PendingCall : public testing::Test {
 protected:
  PendingCall() {
    add_limit(pending->transaction(), "p", "s", rule_of("1/s"));
    pending->on_complete([this] { ++callbacks; });
  }

  int callbacks = 0;
  store::Completion kept;
  FakeStore slow{[this](store::Completion completion) { kept = std::move(completion); }};
  std::unique_ptr<store::Pending> pending = std::make_unique<store::Pending>();
};

TEST_F(PendingCall, OnlyALateAnswerCallsBack) {
  store::memory::MemoryStore quick({});
  EXPECT_TRUE(pending->submit_to(quick));
  EXPECT_FALSE(pending->submit_to(slow));
  EXPECT_EQ(callbacks, 0);
  kept.fail(store::StoreFailure::overloaded);
  EXPECT_EQ(callbacks, 1);
  EXPECT_EQ(pending->outcome().failure, store::StoreFailure::overloaded);
}

TEST_F(PendingCall, ACallerThatLeavesHearsNothingAndTheStoreKeepsWhatItBorrowed) {
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> borrowed = owner;
  pending->borrow_from(std::move(owner));
  ASSERT_FALSE(pending->submit_to(slow));
  pending.reset();
  EXPECT_EQ(kept.transaction().limits[0].key.subject(), "s");
  EXPECT_FALSE(borrowed.expired());
  kept.complete();
  EXPECT_EQ(callbacks, 0);
  EXPECT_TRUE(borrowed.expired());
}

TEST_F(PendingCall, TheCallbackMayDestroyItsHandle) {
  pending->on_complete([this] { pending.reset(); });
  ASSERT_FALSE(pending->submit_to(slow));
  kept.complete();
  EXPECT_EQ(pending, nullptr);
}

}  // namespace
}  // namespace penstock::test
