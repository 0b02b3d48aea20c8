#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <set>

#include "base/descriptor.h"
#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

/// With a page that is read, the kernel maps others near it in memory, and others near those in the file. A file is
/// mapped at a multiple of this size, so that they all lie in the page's own block, and are released with it.
constexpr std::size_t block_size = 2 << 20;
constexpr std::size_t max_blocks = 8;

struct Mapping {
  const char* start;
  std::set<std::size_t> read_blocks = {};
};

struct Mappings {
  std::mutex mutex;
  std::map<const char*, Mapping> by_end;

  auto find(const void* address) {
    const auto found = by_end.upper_bound(static_cast<const char*>(address));
    return found != by_end.end() && found->second.start <= address ? found : by_end.end();
  }
};

/// Never destroyed, as a tensor can outlive static objects.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

void advise(const void* start, std::size_t size, int advice) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(start) % getpagesize();
  madvise(const_cast<char*>(static_cast<const char*>(start)) - before, size + before, advice);
}

bool write_all(int file, std::span<const std::string_view> parts) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(file, rest.data(), rest.size()));
      if (written <= 0) return false;
      rest.remove_prefix(written);
    }
  }
  return true;
}

}  // namespace

Bytes own(std::string content) {
  content.reserve(content.size() + Bytes::padding);
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {*owner, owner};
}

Bytes map_file(const fs::path& path) {
  const auto fail = [&](const std::string& why) { return UsageError(text("cannot read {}: {}", path.string(), why)); };
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) throw fail(last_error() + "; check the path");
  if (!S_ISREG(status.st_mode)) throw fail(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) throw fail("it is empty");

  const std::size_t reserved = block_size + size + Bytes::padding;
  void* area = mmap(nullptr, reserved, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) throw fail(last_error());
  char* start = static_cast<char*>(area) + (-reinterpret_cast<std::uintptr_t>(area) % block_size);
  const std::string_view view(start, size);
  const std::shared_ptr<void> owner(area, [view, reserved](void* mapped) {
    const std::scoped_lock lock(mappings().mutex);
    mappings().by_end.erase(view.end());
    munmap(mapped, reserved);
  });
  if (mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.get(), 0) == MAP_FAILED) throw fail(last_error());
  if (view.starts_with("version https://git-lfs")) throw fail("it is a Git LFS pointer; run `git lfs pull`");
  const std::scoped_lock lock(mappings().mutex);
  mappings().by_end[view.end()] = {view.begin()};
  return {view, owner};
}

bool is_mapped(const void* address) {
  const std::scoped_lock lock(mappings().mutex);
  return mappings().find(address) != mappings().by_end.end();
}

void load_pages(const void* start, std::size_t size) {
  constexpr int populate_read = 22;  // Linux 5.14. An older kernel declines, and the pages fault in.
  if (size >= block_size / 8) advise(start, size, populate_read);
}

void release_pages(const void* start, std::size_t size) {
  std::unique_lock lock(mappings().mutex);
  const auto found = mappings().find(start);
  if (found == mappings().by_end.end() || size == 0) return;
  const std::string_view file(found->second.start, found->first);
  const std::size_t offset = static_cast<const char*>(start) - file.begin();
  std::set<std::size_t>& read = found->second.read_blocks;
  for (std::size_t block = offset / block_size; block * block_size < std::min(offset + size, file.size()); ++block)
    read.insert(block);
  if (read.size() <= max_blocks) return;
  const std::set<std::size_t> blocks = std::exchange(read, {});
  lock.unlock();
  for (auto first = blocks.begin(); first != blocks.end();) {
    auto last = first;
    while (std::next(last) != blocks.end() && *std::next(last) == *last + 1) ++last;
    const std::string_view run = file.substr(*first * block_size, (*last - *first + 1) * block_size);
    advise(run.begin(), run.size(), MADV_DONTNEED);
    first = std::next(last);
  }
}

std::optional<int> find_stream(const fs::path& path) {
  std::error_code ignored;
  if (fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) {
    const std::string digits = path.filename();
    int descriptor = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), descriptor).ec == std::errc()) return descriptor;
  }
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return std::nullopt;
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream{};
    if (fstat(descriptor, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino)
      return descriptor;
  }
  return std::nullopt;
}

void write_file(const fs::path& path, std::span<const std::string_view> parts) {
  const auto fail = [&] { return UsageError(text("cannot write {}: {}", path.string(), last_error())); };
  if (const std::optional<int> stream = find_stream(path)) {
    if (!write_all(*stream, parts)) throw fail();
    return;
  }
  std::error_code ignored;
  if (const fs::file_status status = fs::status(path, ignored); fs::exists(status) && !fs::is_regular_file(status)) {
    const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC));  // Renaming would replace the device itself.
    if (device.get() < 0 || !write_all(device.get(), parts)) throw fail();
    return;
  }
  const fs::path target = fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored) : fs::absolute(path);
  const std::string draft = text("{}.{}.part", target.string(), getpid());
  // A file without a name vanishes if the process is killed. Not every file system has such files.
  Descriptor file(open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  const bool is_nameless = file.get() >= 0;
  if (!is_nameless) file = Descriptor(open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  if (file.get() < 0) throw fail();
  if (struct stat old{}; stat(target.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);
  const auto give_name = [&] {
    return linkat(AT_FDCWD, text("/proc/self/fd/{}", file.get()).c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) ==
           0;
  };
  if (write_all(file.get(), parts) && fdatasync(file.get()) == 0 && (!is_nameless || give_name()) &&
      rename(draft.c_str(), target.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  throw fail();
}

void create_output_directory(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UsageError(text("cannot write in {}: {}", directory.string(), error.message()));
}

}  // namespace twinrun
