// The host's side of the hand-over, with the test's own thread as the GPU. The suite `races` runs these too.
#include "runtime/offload/HostExperts.h"
#include "test/unit/Refuses.h"

#include <atomic>
#include <future>

namespace mlac {
namespace {

using namespace std::chrono_literals;

/// Only the flags order the other members.
struct Mailbox {
  HandOver flags = {};
  int input = 0, reply = 0;

  void start() { std::atomic_ref(flags.isHostsTurn).store(1, std::memory_order_release); }
  /// Returns whether the host has replied.
  bool wait() {
    while (std::atomic_ref(flags.isHostsTurn).load(std::memory_order_acquire) != 0)
      if (std::this_thread::yield(); std::atomic_ref(flags.hasFailed) != 0)
        return false;
    return true;
  }
};

struct HandOverTest : testing::Test {
  HostWorker workerThat(HostWorker::Serve serve, std::chrono::milliseconds patience = 1h) const {
    return {{mailbox, &mailbox->flags}, std::move(serve), patience};
  }

  const std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  const std::vector<HostJob> step = {{1, 10}, {2, 10}, {3, 10}};
};

TEST_F(HandOverTest, EachDeviceSeesWhatTheOtherWrote) {
  int served = 0;
  HostWorker worker = workerThat([&](const HostJob &job) {
    mailbox->reply = mailbox->input * job.program + job.tokens;
    ++served;
  });
  for (int number = 0; number < 200; ++number) {
    worker.expect(step);
    const std::jthread gpu([&] {
      for (const HostJob &job : step) {
        mailbox->input = number;
        mailbox->start();
        ASSERT_TRUE(mailbox->wait());
        EXPECT_EQ(mailbox->reply, number * job.program + job.tokens);
      }
    });
    worker.await([] {});
    EXPECT_EQ(std::exchange(served, 0), step.size());
  }
}

TEST_F(HandOverTest, ADriverThatWaitsForTheGpuDoesNotHoldUpTheHost) {
  HostWorker worker = workerThat([](const HostJob &job) { EXPECT_EQ(job.tokens, 10); });
  worker.expect(step);
  size_t turns = 0;
  worker.await([&] {
    for (; turns < step.size(); ++turns) {
      mailbox->start();
      ASSERT_TRUE(mailbox->wait());
    }
  });
  EXPECT_EQ(turns, step.size());
}

TEST_F(HandOverTest, AHostThatFailsFreesTheGpuForGood) {
  HostWorker worker = workerThat([](const HostJob &) { fail("out of luck"); });
  for (int attempt = 0; attempt < 2; ++attempt) {
    worker.expect(step);
    mailbox->start();
    EXPECT_FALSE(mailbox->wait());
    EXPECT_THAT([&] { worker.await([] {}); }, refuses("the host cannot compute its experts: out of luck"));
  }
}

TEST_F(HandOverTest, AStalledHostIsLeftBehindWithWhatItUses) {
  std::promise<void> hasStalled, mayGoOn;
  auto weights = std::make_shared<int>();
  const std::weak_ptr<int> watched = weights;
  {
    HostWorker worker = workerThat([&, goOn = mayGoOn.get_future().share(), own = std::move(weights)](const HostJob &) {
      hasStalled.set_value();
      goOn.wait();
    });
    const std::future<void> stall = hasStalled.get_future();
    worker.expect(step);
    mailbox->start();
    stall.wait();
    std::atomic_ref(mailbox->flags.hasFailed) = 1; // the GPU's patience ends
    EXPECT_THAT([&] { worker.await([] {}); }, refuses("has stalled or died"));
  }
  EXPECT_FALSE(watched.expired());
  mayGoOn.set_value();
  while (!watched.expired())
    std::this_thread::yield();
}

TEST_F(HandOverTest, AGpuThatFaultsEndsTheWait) {
  HostWorker worker = workerThat([](const HostJob &) { ADD_FAILURE(); });
  worker.expect(step);
  EXPECT_THAT([&] { worker.await([] { fail("illegal address"); }); }, refuses("illegal address"));
}

TEST_F(HandOverTest, SoDoesOneThatNeverAsks) {
  HostWorker worker = workerThat([](const HostJob &) { ADD_FAILURE(); }, 200ms);
  worker.expect(step);
  EXPECT_THAT([&] { worker.await([] {}); }, refuses("have not handed over"));
  mailbox->start();
  EXPECT_FALSE(mailbox->wait());
}

TEST(HostMemory, TooLittleIsRefusedWithTheSizes) {
  const Offload offload = {.weightBytes = 8 * kGiB, .mailboxBytes = kGiB};
  EXPECT_NO_THROW(checkHostMemory(offload, 9 * kGiB));
  EXPECT_THAT([&] { checkHostMemory(offload, 8 * kGiB); }, refuses("need 9.00 GiB of its memory, and 8.00 GiB are"));
}

} // namespace
} // namespace mlac
