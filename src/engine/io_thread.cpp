#include "engine/io_thread.hpp"

#include <utility>

namespace penstock::engine {
namespace {

constexpr Micros connection_patience = std::chrono::seconds{1};

}  // namespace

IoThread::IoThread(Engine& engine) : worker_(engine, loop_) {
  worker_.follow_overrides();
  worker_.await_store(connection_patience);
  thread_ = std::jthread([this] { loop_.run(); });
}

IoThread::~IoThread() {
  drain();
  loop_.stop();
}

void IoThread::post(Job& job) {
  loop_.post([this, &job] {
    if (job.bill.purpose == store::Purpose::charge ? worker_.decide(job) : worker_.amend(job)) {
      job.on_decided();
    }
  });
}

// In both, the end is posted, so that the store has let go of the job by then.

void IoThread::run(Job& job) {
  struct {
    std::mutex mutex;
    std::condition_variable changed;
    bool done = false;
  } wait;
  job.on_decided = [this, &wait] {
    loop_.post([&wait] {
      const std::scoped_lock lock(wait.mutex);
      wait.done = true;
      wait.changed.notify_one();
    });
  };
  post(job);
  std::unique_lock lock(wait.mutex);
  wait.changed.wait(lock, [&] { return wait.done; });
}

bool IoThread::start(std::shared_ptr<Job> job, std::function<void()> then) {
  {
    const std::scoped_lock lock(mutex_);
    if (unanswered_ >= max_unanswered) {
      return false;
    }
    ++unanswered_;
  }
  Job& started = *job;
  // The job owns itself until it is done.
  started.on_decided = [this, job = std::move(job), then = std::move(then)]() mutable {
    loop_.post([this, job = std::move(job), then = std::exchange(then, nullptr)]() mutable {
      std::exchange(then, nullptr)();
      const std::scoped_lock lock(mutex_);
      if (--unanswered_ == 0) {
        drained_.notify_all();
      }
    });
  };
  post(started);
  return true;
}

void IoThread::drain() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return unanswered_ == 0; });
}

}  // namespace penstock::engine
