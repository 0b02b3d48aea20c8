#include "check/scheduler.h"

#include <chrono>
#include <deque>

#include "base/files.h"
#include "base/text.h"
#include "cuda/error.h"

namespace twinrun {
namespace {

struct Queue {
  TrialConsumer* consumer;
  std::deque<std::pair<int, PlannedTrial>> pending = {};

  const PlannedTrial& get_next() const { return pending.front().second; }
  void set_unmet(const PlannedTrial& planned, bool is_required, const std::string& reason) const {
    for (const std::string& goal : planned.goals) consumer->coverage.set_unmet(goal, is_required, reason);
  }
};

Queue create_queue(TrialConsumer& consumer, const CheckOptions& options) {
  const Plan& plan = consumer.plan;
  Queue queue{&consumer};
  const auto planned_count = static_cast<int>(plan.trials.size());
  const auto add = [&](int number) {
    if (number < planned_count) queue.pending.emplace_back(number, plan.trials[number]);
    if (number >= planned_count && plan.create_further) queue.pending.emplace_back(number, plan.create_further(number));
  };
  const int count =
      options.only_trial ? 1 : std::max(options.trials.value_or(planned_count), static_cast<int>(plan.sample_count));
  for (int number = 0; number < count && planned_count > 0; ++number) add(number);
  if (options.only_trial.value_or(0) > 0 && planned_count > 0) {
    add(*options.only_trial);
    queue.pending.back().second.condition = PlannedTrial::Condition::always;
  }
  consumer.plan.is_cut |= count < planned_count;
  for (int number = count; number < planned_count; ++number) {
    const PlannedTrial& planned = plan.trials[number];
    for (const std::string& goal :
         planned.condition == PlannedTrial::Condition::has_state ? planned.goals : std::vector<std::string>{})
      consumer.coverage.remove(goal);
    queue.set_unmet(planned, false, options.only_trial ? "--trial leaves it out" : "--trials leaves it out");
  }
  return queue;
}

/// Drops the trials at the front of a queue that its consumer does not need.
void drop_unneeded(Queue& queue) {
  Coverage& coverage = queue.consumer->coverage;
  for (; !queue.pending.empty(); queue.pending.pop_front()) {
    const PlannedTrial& planned = queue.get_next();
    if (queue.consumer->is_finished()) continue;
    if (planned.condition == PlannedTrial::Condition::has_state && !queue.consumer->has_state) {
      for (const std::string& goal : planned.goals) coverage.remove(goal);
    } else if (planned.condition != PlannedTrial::Condition::goal_is_unmet ||
               !std::ranges::all_of(planned.goals, [&](const std::string& goal) { return coverage.is_met(goal); })) {
      return;
    }
  }
}

/// A next trial that no other queue holds further back, so that the queues meet again at what they share.
const PlannedTrial& choose_next(const std::vector<Queue>& queues) {
  const auto chosen = std::ranges::find_if(queues, [&](const Queue& queue) {
    return std::ranges::none_of(queues, [&](const Queue& other) {
      const auto has_key = [&](const auto& entry) { return entry.second.key == queue.get_next().key; };
      return &other != &queue && !has_key(other.pending.front()) && std::ranges::any_of(other.pending, has_key);
    });
  });
  return (chosen != queues.end() ? *chosen : queues.front()).get_next();
}

void abandon(std::vector<Queue>& queues, const std::string& reason) {
  for (Queue& queue : queues) {
    for (const auto& [number, planned] : queue.pending) {
      if (planned.condition != PlannedTrial::Condition::has_state || queue.consumer->has_state)
        queue.set_unmet(planned, true, reason);
      else
        for (const std::string& goal : planned.goals) queue.consumer->coverage.remove(goal);
    }
    queue.consumer->coverage.revoke("every trial", reason);
  }
  queues.clear();
}

/// A consumer's claim on one trial.
struct Claim {
  Queue* queue;
  int number;
  PlannedTrial planned;
};

class Scheduler {
 public:
  Scheduler(ReferenceSource& source, const std::vector<TrialConsumer*>& consumers, const CheckOptions& options)
      : source_(source), options_(options) {
    for (TrialConsumer* consumer : consumers) queues_.push_back(create_queue(*consumer, options));
  }

  std::optional<NotRun> run() {
    const auto start = std::chrono::steady_clock::now();
    for (bool is_first = true;; is_first = false) {
      std::ranges::for_each(queues_, drop_unneeded);
      std::erase_if(queues_, [](const Queue& queue) { return queue.pending.empty(); });
      if (!is_first && options_.budget &&
          std::chrono::steady_clock::now() - start > std::chrono::duration<double>(*options_.budget))
        abandon(queues_, text("--budget {:g} ran out. Give more seconds", *options_.budget));
      if (queues_.empty()) break;
      const PlannedTrial next = choose_next(queues_);
      std::vector<Claim> claims;
      for (Queue& queue : queues_) {
        if (queue.get_next().key != next.key) continue;
        claims.emplace_back(&queue, queue.pending.front().first, queue.get_next());
        queue.pending.pop_front();
      }
      try {
        run_trial(next.create(0), claims);
      } catch (const OutOfDeviceMemory& error) {
        for (const Claim& claim : claims) claim.queue->set_unmet(claim.planned, true, error.what());
      }
    }
    if (rejected_count_ == 0) return std::nullopt;
    return NotRun{counted(rejected_count_, "trial"), text("{}, first {}", rejection_prefix, first_rejection_)};
  }

 private:
  void run_trial(Trial trial, std::vector<Claim>& claims) {
    std::erase_if(claims, [&](const Claim& claim) {
      const std::string exclusion = claim.queue->consumer->find_exclusion(trial);
      if (!exclusion.empty()) claim.queue->set_unmet(claim.planned, false, exclusion);
      return !exclusion.empty();
    });
    if (claims.empty()) return;
    trial.number = claims.front().number;
    if (options_.progress)
      options_.progress(
          text("trial {} of {}", trial.number + 1, trial.number + 1 + claims.front().queue->pending.size()));

    const Result<std::shared_ptr<Baseline>> baseline = source_.create_baseline(trial);
    if (!baseline) return reject(trial, claims, baseline.error());
    for (const auto& [queue, number, planned] : claims) {
      queue->consumer->has_state |= (*baseline)->observation().outcome.has_changed_state;
      queue->consumer->consume(**baseline, planned, number);
    }
    for (const Tensor& input : trial.inputs) release_pages(input.data(), input.byte_size());
  }

  /// Accounts for a trial on which the reference fails.
  void reject(const Trial& trial, const std::vector<Claim>& claims, const ModelError& error) {
    const std::string cause = text("when {}: {}", trial.when, summarize_error(error.what()));
    if (trial.is(Trial::given) && trial.history.empty()) throw UsageError("the reference fails " + cause);
    const bool is_out_of_memory = error.kind == ModelError::Kind::out_of_memory;
    // Inputs that the reference rejects are outside the domain. But an input that never varies was not tested.
    const bool is_required = is_out_of_memory || trial.is(Trial::typical);
    const std::string reason =
        is_out_of_memory ? "the reference runs out of memory " + cause
        : is_required
            ? text("the reference rejects every other value, as {}. Give further samples with --inputs, or a --range",
                   cause)
            : text("{}, {}", rejection_prefix, cause);
    for (const Claim& claim : claims) claim.queue->set_unmet(claim.planned, is_required, reason);
    if (!trial.is(Trial::undeclared) && rejected_count_++ == 0) first_rejection_ = cause;
    if (!source_.test_liveness())
      abandon(queues_, text("after the trial {}, the reference fails on the example too", cause));
  }

  ReferenceSource& source_;
  const CheckOptions& options_;
  std::vector<Queue> queues_;
  int rejected_count_ = 0;
  std::string first_rejection_;
};

}  // namespace

std::optional<NotRun> run_trials(ReferenceSource& source, const std::vector<TrialConsumer*>& consumers,
                                 const CheckOptions& options) {
  return Scheduler(source, consumers, options).run();
}

}  // namespace twinrun
