#include "runtime/update.h"

#include <algorithm>
#include <utility>

namespace softnpu {
namespace {

// An update in progress. The stream that points to it owns it.
struct Update final : Recorder {
  void record(Stream& /*stream*/, Task& task) override {
    if (!is_operator(task.kind)) {
      throw Error(ErrorCode::kNotSupported, "An update can hold only operators, not ", task.name,
                  ".");
    }
    tasks.push_back(std::move(task));
  }
  std::shared_ptr<const MemoryPool> pool() const override { return group->pool; }

  std::shared_ptr<MarkedGroup> group;
  std::vector<Task> tasks;
};

std::unique_ptr<Update> take_update(Scheduler& scheduler, Stream& stream) {
  const Scheduler::Lock lock = scheduler.lock();
  std::unique_ptr<Update> update(dynamic_cast<Update*>(stream.recorder.load()));
  if (update) stream.recorder = nullptr;
  return update;
}

// An update may change a task's arguments, but the chip cannot change which kernel it runs.
bool same_operator(const Task& left, const Task& right) {
  return left.kind == right.kind && left.name == right.name;
}

std::string names_of(const std::vector<Task>& tasks) {
  std::string names;
  for (const Task& task : tasks) names.append(names.empty() ? "" : ", ").append(task.name);
  return "[" + names + "]";
}

}  // namespace

void begin_update(Scheduler& scheduler, Stream& stream, std::shared_ptr<MarkedGroup> group) {
  auto update = std::make_unique<Update>();
  update->group = std::move(group);
  const Scheduler::Lock lock = scheduler.lock();
  if (stream.recorder != nullptr) {
    throw Error(ErrorCode::kNotSupported, "Cannot begin an update on ", stream.label(),
                ", which is already being captured or updated.");
  }
  stream.recorder = update.release();
}

void end_update(Scheduler& scheduler, Stream& stream) {
  const std::unique_ptr<Update> update = take_update(scheduler, stream);
  if (!update) throw Error(ErrorCode::kBadValue, "No update was begun on ", stream.label(), ".");
  const TaskGroup::Tasks captured = update->group->tasks.tasks();
  if (!std::ranges::equal(*captured, update->tasks, same_operator)) {
    throw Error(ErrorCode::kBadParameter,
                "The update does not fit its task group: the group holds ", names_of(*captured),
                ", but ", stream.label(), " was given ", names_of(update->tasks), ".");
  }
  scheduler.launch(stream, {.name = "TaskUpdate",
                            .kind = TaskKind::kGraphUpdate,
                            .body = [group = update->group,
                                     tasks = std::make_shared<const std::vector<Task>>(std::move(
                                         update->tasks))] { group->tasks.replace(tasks); }});
}

void abandon_update(Scheduler& scheduler, Stream& stream) {
  take_update(scheduler, stream);
}

}  // namespace softnpu
