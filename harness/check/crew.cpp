#include "harness/check/crew.hpp"

#include <algorithm>
#include <utility>

#include "engine/backends/backends.hpp"
#include "engine/core/text.hpp"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A row that never works would cost a new worker, or a whole stall, for each of hundreds of cases.
constexpr int strikes_to_give_up = 24;
constexpr int strikes_for_a_hang = 8;

bool was_barred(const Result& result) {
  return std::ranges::any_of(result.judgement.details, [](const std::string& detail) {
    return detail.find(barred_message) != std::string::npos;
  });
}

}  // namespace

Crew::Crew(const std::vector<std::string>& backends, const CrewOptions& options, JobRunner work)
    : options_(options), work_(std::move(work)) {
  std::vector<std::string> names;
  for (const std::string& name : backends) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (is_worker()) serve_crew(names, work_);
  if (own_program().empty()) options_.jobs = 0;
  if (options_.jobs == 0) {
    targets_ = open_targets(names);
    return;
  }
  for (const std::string& name : names) {
    if (!is_backend(name)) open_backend(name);  // for its message
    targets_.push_back({name});
  }
  survey();
}

void Crew::survey() {
  const Clock::time_point start = Clock::now();
  openings_.assign(targets_.size(), Opening::attempt);
  Post& post = posts_.emplace_back();
  for (;;) {
    post.job = std::make_unique<Job>(Job{"startup"});
    send(post, Errand::survey);
    std::vector<std::pair<Post*, Reply>> replies;
    while (replies.empty()) replies = wait();
    const Reply& reply = replies[0].second;
    if (reply.mishap.empty()) {
      Packet packet(reply.bytes);
      targets_ = take_targets(packet);
      break;
    }
    if (reply.target < 0) fail<BackendError>("a worker {}", join(reply.details, "\n  "));
    false_starts_.push_back(result_of(*post.job, reply));
    openings_[reply.target] = Opening::skip;
    post.worker.reset();
  }
  post.job.reset();
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (openings_[i] == Opening::skip) targets_[i].reason = "it crashed or hung as it started";
    openings_[i] = targets_[i].backend ? Opening::require : Opening::skip;
  }
  // A short run is over before another worker would be ready.
  hire_from_ = Clock::now() + std::max<Clock::duration>(Clock::now() - start, 200ms);
}

void Crew::send(Post& post, Errand errand) {
  std::vector<Row> barred;
  barred.reserve(post.mishaps.size() + strikes_.size());
  for (const auto& [row, result] : post.mishaps) barred.push_back(row);
  for (const auto& [row, count] : strikes_) {
    if (count >= strikes_to_give_up) barred.push_back(row);
  }
  if (!post.worker) post.worker = std::make_unique<Worker>(options_.patience, options_.jobs > 1);
  post.worker->send(Packet().put(errand, openings_, barred, post.job->request.bytes()).bytes());
}

std::vector<std::pair<Crew::Post*, Reply>> Crew::wait() {
  std::vector<pollfd> events;
  std::chrono::milliseconds longest = 200ms;
  for (const Post& post : posts_) {
    if (post.job) longest = std::min(longest, post.worker->add_events(events));
  }
  poll(events.data(), events.size(), int(longest.count()));
  std::vector<std::pair<Post*, Reply>> replies;
  for (Post& post : posts_) {
    if (!post.job) continue;
    if (auto reply = post.worker->advance()) replies.emplace_back(&post, std::move(*reply));
  }
  return replies;
}

Result Crew::result_of(const Job& job, const Reply& reply) const {
  Result result{.case_id = job.case_id,
                .op = job.op,
                .judgement = {.status = Status::fail, .details = reply.details},
                .mishap = reply.mishap};
  if (reply.target < 0) return result;
  result.backend = targets_.at(reply.target).name;
  if (reply.row < 0) return result;
  const Kernel& kernel = targets_[reply.target].backend->kernels().at(reply.row);
  result.kernel = kernel.path;
  if (kernel.op != job.op) result.judgement.details[0] += ", in a call of " + kernel.op;
  result.op = kernel.op;
  return result;
}

void Crew::forgive(const std::vector<Result>& results) {
  std::erase_if(strikes_, [&](const auto& entry) {
    const Row row = entry.first;
    const Target& target = targets_[row.target];
    return std::ranges::any_of(results, [&](const Result& result) {
      if (result.judgement.status != Status::pass || result.backend != target.name) return false;
      if (row.index < 0) return true;
      const Kernel& kernel = target.backend->kernels()[row.index];
      return result.op == kernel.op && result.kernel == kernel.path;
    });
  });
}

std::optional<JobOutcome> Crew::settle(Post& post, const Reply& reply) {
  JobOutcome outcome;
  if (reply.mishap.empty()) {
    Packet packet(reply.bytes);
    bool spoiled = false;
    outcome = take_outcome(packet, spoiled);
    if (spoiled) post.worker.reset();
  } else {
    post.worker.reset();
    const Row row{reply.target, reply.row};
    const bool fresh = post.mishaps.emplace(row, result_of(*post.job, reply)).second;
    if (fresh && row.target >= 0) {
      if (gives_up_) strikes_[row] += reply.mishap == "hung" ? strikes_for_a_hang : 1;
      // The job's other rows still deserve their results.
      send(post, Errand::job);
      return std::nullopt;
    }
  }

  forgive(outcome.results);
  std::erase_if(outcome.results, [&](const Result& result) {
    return was_barred(result) && std::ranges::any_of(post.mishaps, [&](const auto& entry) {
             return entry.second.backend == result.backend;
           });
  });
  for (Result& result : outcome.results) {
    if (was_barred(result)) result.judgement = {Status::unavailable, 0, {barred_message}};
  }
  for (auto& [row, result] : post.mishaps) outcome.results.push_back(std::move(result));
  post.mishaps.clear();
  return outcome;
}

Crew::Post* Crew::vacancy() {
  for (Post& post : posts_) {
    if (!post.job) return &post;
  }
  const bool hires = std::ssize(posts_) < options_.jobs && Clock::now() >= hire_from_;
  return hires ? &posts_.emplace_back() : nullptr;
}

void Crew::run(const std::function<std::optional<Job>()>& next,
               const std::function<void(const Job&, JobOutcome)>& done) {
  if (options_.jobs == 0) {
    while (const std::optional<Job> job = next()) {
      done(*job, perform(work_, targets_, job->request));
    }
    return;
  }
  // The next job is made while the workers are busy.
  for (std::optional<Job> waiting = next();;) {
    for (Post* post = nullptr; waiting && (post = vacancy()) != nullptr; waiting = next()) {
      post->job = std::make_unique<Job>(std::move(*waiting));
      send(*post, Errand::job);
    }
    if (std::ranges::none_of(posts_, [](const Post& post) { return post.job != nullptr; })) return;
    for (const auto& [post, reply] : wait()) {
      if (std::optional<JobOutcome> outcome = settle(*post, reply)) {
        done(*std::exchange(post->job, nullptr), std::move(*outcome));
      }
    }
  }
}

}  // namespace lockstep
