#include "image/file_url.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <utility>

#include "base/ascii.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "image/excerpt.h"

namespace plimsoll::image {
namespace {

namespace fs = std::filesystem;

std::string path_of(std::string_view text) {
  if (lower_case(text.substr(0, 12)) == "//localhost/") {
    text.remove_prefix(11);
  } else if (text.starts_with("//")) {
    text.remove_prefix(2);
  }
  if (!text.starts_with('/')) {
    fail_input("a file: URL needs an absolute path, as in file:///data/cat.jpg");
  }
  std::string path;
  while (!text.empty()) {
    const std::optional<char> escaped = percent_escape(text);
    path += escaped.value_or(text[0]);
    text.remove_prefix(escaped ? 3 : 1);
    if (path.back() == '\0') fail_input("the path of the file: URL has a zero byte");
    if (path.size() >= PATH_MAX) fail_input("the path of the file: URL is too long");
  }
  return path;
}

[[noreturn]] void fail_to_read(const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  fail_input("{} cannot be read: {}", excerpt(path), reason);
}

// Follows no link, so one that appears after the path was resolved leads nowhere.
Descriptor open_beneath(const fs::path& folder, const fs::path& relative,
                        const std::string& shown) {
  const auto checked = [&](int number) {
    if (number < 0) fail_to_read(shown);
    return Descriptor(number);
  };
  constexpr int kFolderFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  Descriptor parent = checked(::open(folder.c_str(), kFolderFlags));
  for (const fs::path& name : relative.parent_path()) {
    parent = checked(::openat(parent.number(), name.c_str(), kFolderFlags));
  }
  // A pipe would block without O_NONBLOCK.
  return checked(::openat(parent.number(), relative.filename().c_str(),
                          O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

}  // namespace

void read_file_url(std::string_view text, const fs::path& allowed_folder, FileBuffer& file) {
  if (allowed_folder.empty()) {
    fail_input(
        "file: URLs are off; send the image as a data: URL, or name its folder with "
        "--allowed-local-media-path");
  }
  const std::string path = path_of(text);
  std::error_code error;
  const fs::path folder = fs::canonical(allowed_folder, error);
  if (error) {
    fail_input("the folder of --allowed-local-media-path cannot be read: {}", error.message());
  }
  // The same words whether or not anything is there.
  const fs::path relative = fs::weakly_canonical(path, error).lexically_relative(folder);
  if (error || relative.empty() || *relative.begin() == "..") {
    fail_input("{} does not lead to a file under --allowed-local-media-path", excerpt(path));
  }

  const Descriptor opened = open_beneath(folder, relative, path);
  struct stat status{};
  if (::fstat(opened.number(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail_input("{} is not a regular file", excerpt(path));
  file.expect_exactly(status.st_size);
  std::array<char, 32 << 10> piece{};
  while (const ssize_t bytes = ::read(opened.number(), piece.data(), piece.size())) {
    if (bytes > 0) file.append({piece.data(), static_cast<size_t>(bytes)});
    if (bytes < 0 && errno != EINTR) fail_to_read(path);
  }
}

}  // namespace plimsoll::image
