#include "engine/backends/cpu/team.hpp"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <strings.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <tuple>

#include "engine/core/machine.hpp"

namespace lockstep::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto short_spin = 30us;  // from one call to the next
constexpr auto long_spin = 3ms;    // through a serial call, or an uneven share
constexpr auto lost_turn = 500us;  // longer than the system's own threads hold a core
constexpr auto crowded_spell = 200ms;

long times_preempted() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

/// Whether `flag` got this value while it was harmless to spin.
bool spin_until(const std::atomic<bool>& flag, bool value) {
  thread_local Clock::time_point crowded_until;
  const Clock::time_point start = Clock::now();
  while (flag != value) {
    const Clock::time_point now = Clock::now();
    if (now < start + short_spin) continue;
    if (now > start + long_spin || now < crowded_until) return false;
    const long preempted = times_preempted();
    sched_yield();
    // Time that passes without a switch was taken by a hypervisor, which sleeping only invites.
    if (Clock::now() > now + lost_turn && times_preempted() > preempted) {
      crowded_until = now + crowded_spell;
    }
  }
  return true;
}

/// With OMP_PROC_BIND, OpenMP has tied the first thread to one core, which a new one would inherit.
void move_to_place(int rank) {
  if (omp_get_num_places() == 0) return;
  const int place = rank % omp_get_num_places();
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

/// How many forks lie between the program's start and this process.
int generation() {
  static std::atomic<int> forks;
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

bool policy_is_passive() {
  const char* policy = std::getenv("OMP_WAIT_POLICY");
  return policy && strcasecmp(policy, "passive") == 0;
}

}  // namespace

void Team::Helper::set(bool value) {
  {
    const std::scoped_lock lock(mutex);
    busy = value;
  }
  changed.notify_all();
}

void Team::Helper::await(bool value, bool passive) {
  if (!passive && spin_until(busy, value)) return;
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return busy == value; });
}

void Team::forget_helpers_of_parent() {
  if (generation_ == generation()) return;
  generation_ = generation();
  // Their threads do not exist here, so they can be neither joined nor destroyed.
  for (auto& helper : helpers_) std::ignore = helper.release();
  helpers_.clear();
}

Team::~Team() {
  forget_helpers_of_parent();
  work_ = nullptr;
  for (const auto& helper : helpers_) {
    helper->set(true);
    helper->thread.join();
  }
}

Team& Team::of_this_thread() {
  thread_local Team team(policy_is_passive());
  return team;
}

std::exception_ptr Team::take_share(int rank) const {
  try {
    for (int part = rank; part < parts_; part += threads_) (*work_)(part);
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

void Team::serve(Helper& helper, int rank) {
  move_to_place(rank);
  set_thread_count(1);
  for (helper.await(true, passive_); work_; helper.await(true, passive_)) {
    helper.failure = take_share(rank);
    helper.set(false);
  }
}

void Team::run(int parts, const std::function<void(int)>& work) {
  const int allowed = thread_count();
  const int threads = std::min(parts, allowed);
  if (threads <= 1) {
    for (int part = 0; part < parts; ++part) work(part);
    return;
  }
  forget_helpers_of_parent();
  helpers_.reserve(threads - 1);
  for (int rank = int(helpers_.size()) + 1; rank < threads; ++rank) {
    auto helper = std::make_unique<Helper>();
    helper->thread = std::thread(&Team::serve, this, std::ref(*helper), rank);
    helpers_.push_back(std::move(helper));
  }
  work_ = &work;
  parts_ = parts;
  threads_ = threads;
  for (int i = 0; i < threads - 1; ++i) helpers_[i]->set(true);
  set_thread_count(1);
  std::exception_ptr failure = take_share(0);
  set_thread_count(allowed);
  for (int i = 0; i < threads - 1; ++i) {
    helpers_[i]->await(false, passive_);
    if (!failure) failure = helpers_[i]->failure;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lockstep::cpu
