#pragma once

#include <filesystem>

#include "runtime/service.h"

namespace twinrun {

/// A service in a process of its own, started on the first call and again after a crash or a time-out.
/// `command` must end in a call of serve(). `poll` is called while waiting, and may throw to give up.
/// `variables` are as for Process.
ServicePtr make_worker(std::vector<std::string> command, std::function<void()> poll,
                       std::vector<std::string> variables = {});

/// In a worker, where its temporary files belong. The directory does not exist until the worker makes it, and is
/// removed however the worker or its parent ends.
const std::filesystem::path& get_scratch_directory();

/// The worker's side: answers calls until the parent goes, however it goes, and then ends this process's group.
[[noreturn]] void serve(Service& service);

}  // namespace twinrun
