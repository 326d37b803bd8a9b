#include "runtime/findings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>
#include <tuple>

#include "runtime/chrome_trace.h"
#include "runtime/error.h"
#include "runtime/observer.h"
#include "runtime/runtime.h"

namespace softnpu {
namespace {

// Later distinct findings are left out. The file of counts is sparse, so this costs nothing.
constexpr std::size_t kMostFindings = std::size_t{1} << 20;

const std::string& findings_folder() {
  static const auto& folder = *new std::string(environment("_SOFTNPU_FINDINGS").value_or(""));
  return folder;
}

std::string as_json(const LoggedFinding& finding) {
  const Chip& chip = current_chip();
  const Site site = finding.site != nullptr ? *finding.site : Site{};
  std::string line = "{";
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, std::string_view>>{
           {"kind", finding.kind},
           {"rule", finding.rule},
           {"operator", finding.operation},
           {"message", finding.message},
           {"site", site.user},
           {"library_site", site.innermost != site.user ? std::string_view(site.innermost) : ""},
           {"chip", chip.name},
           {"family", kFamilyNames[static_cast<int>(chip.family)]},
           {"source", finding.source},
           {"instead", finding.instead}}) {
    line += concat(json_string(key), ": ", json_string(value), ", ");
  }
  std::string families;
  for (const std::string_view name : names_of(finding.chips))
    families += concat(families.empty() ? "" : ", ", json_string(name));
  return concat(line, R"("chips": [)", families, "]}\n");
}

class FindingFiles {
 public:
  FindingFiles() {
    const std::string stem = new_findings_stem();
    counts_ = static_cast<std::uint64_t*>(
        map_new_file(stem + ".counts", kMostFindings * sizeof(std::uint64_t)));
    lines_.open(stem + ".jsonl");
    if (counts_ == nullptr || !lines_)
      std::cerr << "softnpu: the report will lack this process, which cannot write " << stem
                << '\n';
  }

  bool is_of_this_process() const { return owner_ == getpid(); }

  void add(const LoggedFinding& finding) {
    const std::lock_guard lock(mutex_);
    if (counts_ == nullptr) return;
    const std::tuple key(finding.kind, finding.rule, finding.operation, finding.site);
    if (const auto found = numbers_.find(key); found != numbers_.end()) {
      counts_[found->second] += finding.amount;
    } else if (const std::size_t number = numbers_.size(); number < kMostFindings) {
      counts_[number] = finding.amount;
      lines_ << as_json(finding) << std::flush;
      numbers_[{intern(finding.kind), finding.rule, intern(finding.operation), finding.site}] =
          number;
    }
  }

 private:
  const pid_t owner_ = getpid();
  std::mutex mutex_;
  std::uint64_t* counts_ = nullptr;
  std::ofstream lines_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view, const Site*>,
           std::size_t>
      numbers_;
};

// Never destroyed, since tasks may fault during exit. A forked child makes its own.
FindingFiles& finding_files() {
  static std::mutex mutex;
  static FindingFiles* files = nullptr;
  const std::lock_guard lock(mutex);
  if (files == nullptr || !files->is_of_this_process()) files = new FindingFiles;
  return *files;
}

class OperatorCounter final : public Observer {
  Details wanted_details() const override { return {.sites = true}; }

  void task_launched(const Stream& /*stream*/, Task& task) override {
    if (!task.group && (is_operator(task.kind) || task.kind == TaskKind::kCollective))
      log_finding({.kind = "operator", .operation = task.name});
  }
};

}  // namespace

bool are_findings_logged() {
  return !findings_folder().empty();
}

std::string new_findings_stem() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return concat(findings_folder(), "/", getpid(), "-", now);
}

void* map_new_file(const std::string& path, std::size_t bytes) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return nullptr;
  void* mapping = nullptr;
  if (ftruncate(file, static_cast<off_t>(bytes)) == 0)
    mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return mapping != MAP_FAILED ? mapping : nullptr;  // NOLINT(performance-no-int-to-ptr)
}

void log_finding(const LoggedFinding& finding) {
  if (are_findings_logged()) finding_files().add(finding);
}

void log_missing(std::string_view operation, std::string_view message) {
  if (are_findings_logged())
    log_finding(
        {.kind = "missing", .operation = operation, .message = message, .site = user_site()});
}

void log_operators() {
  if (are_findings_logged()) Observers::attach(std::make_shared<OperatorCounter>());
}

}  // namespace softnpu
