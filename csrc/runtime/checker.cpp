#include "runtime/checker.h"

#include <cstring>
#include <utility>

namespace softnpu {
namespace {

struct Narrowing {
  const std::byte* declared;
  Access::Mode mode;
  Footprint actual;
};

std::atomic<Checker::SiteHook> site_hook = nullptr;
thread_local std::vector<Narrowing> narrowings;
thread_local const Stream* running_here = nullptr;  // The stream whose task this thread is in.

std::string place(const char* site) {
  return site != nullptr ? concat(", at ", site) : "";
}

std::string describe(const PastAccess& access) {
  return concat("\n  ", access.task,
                access.mode == Access::Mode::kWrite ? " writes it on " : " reads it on ",
                access.stream != nullptr ? access.stream->label() : "the host", place(access.site));
}

std::string describe_race(const PastAccess& first, const PastAccess& second) {
  const bool reused =
      first.allocation && second.allocation && first.allocation != second.allocation;
  std::string cure;
  if (first.stream == nullptr || second.stream == nullptr) {
    cure = concat(
        "the host must wait for ", (first.stream != nullptr ? first : second).stream->label(),
        " before it uses that memory: synchronize the stream, or an event recorded on it");
  } else if (reused) {
    const bool first_is_older = first.allocation->freed_at != 0 &&
                                (second.allocation->freed_at == 0 ||
                                 first.allocation->freed_at <= second.allocation->freed_at);
    cure = concat(
        "a tensor was freed and its memory reused: before freeing it, call record_stream with ",
        (first_is_older ? first : second).stream->label(), ", or wait for that stream");
  } else {
    cure = concat(second.stream->label(), " must wait for ", first.stream->label(),
                  ", or the other way round: use wait_stream or wait_event");
  }
  return concat("softnpu found a race: nothing orders two uses of the same memory.",
                describe(first), describe(second), "\nMissing: ", cure, ".");
}

}  // namespace

void Checker::set_site_hook(SiteHook hook) {
  site_hook = hook;
}

const char* Checker::site() {
  const SiteHook hook = site_hook;
  return hook != nullptr ? hook() : nullptr;
}

void Checker::narrow(const std::byte* declared, Access::Mode mode, Footprint actual) {
  narrowings.push_back({declared, mode, std::move(actual)});
}

Checker::Actor& Checker::actor_of(const Stream& stream) {
  return streams_.try_emplace(&stream, Actor{&stream, streams_.size() + 1}).first->second;
}

Checker::Actor& Checker::caller() {
  return running_here != nullptr ? actor_of(*running_here) : host_;
}

void Checker::launched(Task& task, const char* site) {
  const std::lock_guard lock(mutex_);
  Actor& launcher = caller();
  if (!launcher.snapshot) launcher.snapshot = std::make_shared<const VectorClock>(launcher.clock);
  task.origin = {launcher.snapshot, site, ++launches_};
}

void Checker::starting(const Stream& stream, const Task& task) {
  const std::lock_guard lock(mutex_);
  Actor& actor = actor_of(stream);
  actor.clock.join(*task.origin.clock);
  if (task.awaits) actor.clock.join(task.awaits->clock);
  actor.clock.tick(actor.number);
  actor.snapshot = nullptr;
  for (const Access& access : task.accesses) {
    if (access.allocation) access.allocation->touched = true;
  }
  if (task.worker == kCallbackThread) running_here = &stream;
}

void Checker::ran(const Stream& stream, const Task& task, const Task& step) {
  const std::lock_guard lock(mutex_);
  Actor& actor = actor_of(stream);
  // What a callback launched comes after the steps so far, and not after later ones.
  actor.clock.tick(actor.number);
  actor.snapshot = nullptr;
  for (const Access& access : step.accesses) {
    const Allocation* allocation = access.allocation.get();
    if (task.group && allocation != nullptr && !allocation->in_graph_pool &&
        allocation->freed_at != 0 && allocation->freed_at <= task.origin.number &&
        report_.empty()) {
      report_ =
          concat("softnpu found a race: a graph uses memory that was freed before its replay.\n  ",
                 step.name, " was captured", place(step.origin.site),
                 "\n  the graph is replayed on ", stream.label(), place(task.origin.site),
                 "\nMissing: a reference to that tensor for as long as the graph is replayed.");
    }
    const auto narrowed = std::ranges::find_if(narrowings, [&](const Narrowing& one) {
      return one.declared == access.footprint.start && one.mode == access.mode;
    });
    check(actor, step.name, step.origin.site, access,
          narrowed != narrowings.end() ? narrowed->actual : access.footprint);
    if (narrowed != narrowings.end()) narrowings.erase(narrowed);
  }
  narrowings.clear();
}

void Checker::finished(const Stream& stream, const Task& task) {
  if (task.worker == kCallbackThread) running_here = nullptr;
  const std::lock_guard lock(mutex_);
  if (task.raises) task.raises->clock.join(actor_of(stream).clock);
}

void Checker::observed(const Stream& stream, bool all_idle) {
  const std::lock_guard lock(mutex_);
  // A stream that has run nothing has nothing to tell.
  if (const auto found = streams_.find(&stream); found != streams_.end()) {
    caller().clock.join(found->second.clock);
    caller().snapshot = nullptr;
  }
  if (all_idle) settled_ = host_.clock;
}

void Checker::observed(const Signal& signal) {
  const std::lock_guard lock(mutex_);
  caller().clock.join(signal.clock);
  caller().snapshot = nullptr;
}

void Checker::host_touched(std::string_view operation, const Access& access) {
  const char* where = site();
  const std::lock_guard lock(mutex_);
  Actor& actor = caller();
  actor.clock.tick(actor.number);
  actor.snapshot = nullptr;
  check(actor, operation, where, access, access.footprint);
}

void Checker::check(const Actor& actor, std::string_view task, const char* site,
                    const Access& access, const Footprint& footprint) {
  if (access.allocation) access.allocation->touched = true;
  if (!access.segment || footprint.bytes == 0) return;
  PastAccess now{footprint,
                 access.mode,
                 access.segment,
                 access.allocation,
                 actor.stream,
                 actor.number,
                 actor.clock[actor.number],
                 task,
                 site};
  const bool writes = access.mode == Access::Mode::kWrite;
  history_.visit(footprint.start, footprint.extent(), [&](const PastAccess& past) {
    const bool wrote = past.mode == Access::Mode::kWrite;
    // Whatever would race with an earlier access that this one covers, races with this one too.
    if (past.step <= actor.clock[past.actor]) {
      return past.step <= settled_[past.actor] ||
             ((writes || !wrote) && footprint.covers(past.footprint));
    }
    const bool races = (writes || wrote) && footprint.overlaps(past.footprint);
    if (races && report_.empty()) report_ = describe_race(past, now);
    return races;
  });
  history_.add(std::move(now));
}

void Checker::freed(Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  allocation.freed_at = ++launches_;
}

void Checker::waited_for(const Stream& stream, const std::byte* start, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  history_.visit(start, static_cast<std::int64_t>(bytes),
                 [&](const PastAccess& past) { return past.stream == &stream; });
}

void Checker::poison(const Allocation& allocation, std::byte* start, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  // All ones is a NaN in every floating-point type. Freed memory may be someone else's by now.
  if (!allocation.touched && allocation.freed_at == 0) std::memset(start, 0xff, bytes);
}

std::string Checker::take_report() {
  const std::lock_guard lock(mutex_);
  return std::exchange(report_, {});
}

std::size_t Checker::remembered() {
  const std::lock_guard lock(mutex_);
  return history_.size();
}

}  // namespace softnpu
