#include <gmock/gmock.h>
#include <wordexp.h>

#include <sstream>

#include "cli/command_line.h"

namespace plimsoll {
namespace {

using Words = std::vector<std::string>;

std::string output_of(const Words& words) {
  ::testing::internal::CaptureStdout();
  EXPECT_NO_THROW(parse_command_line(words)) << ::testing::PrintToString(words);
  return ::testing::internal::GetCapturedStdout();
}

// The lines between a heading of the help and the next empty one.
Words section(const std::string& help, const std::string& heading) {
  std::istringstream stream(help.substr(help.find(heading + "\n") + heading.size() + 1));
  Words lines;
  for (std::string line; std::getline(stream, line) && !line.empty();) lines.push_back(line);
  return lines;
}

// The arguments that a shell would pass to plimsoll for each example.
std::vector<Words> examples_in(const std::string& help) {
  constexpr std::string_view kProgram = "plimsoll ";
  std::vector<Words> examples;
  for (std::string line : section(help, "Examples:")) {
    if (line.starts_with("  #")) continue;
    line = line.substr(line.find(kProgram) + kProgram.size());
    wordexp_t split{};
    EXPECT_EQ(::wordexp(line.substr(0, line.find_first_of(">)")).c_str(), &split, WRDE_NOCMD), 0);
    examples.emplace_back(split.we_wordv, split.we_wordv + split.we_wordc);
    ::wordfree(&split);
  }
  return examples;
}

TEST(Help, HasExamplesForEachCommandThatTheParserAccepts) {
  const std::string overview = output_of({"--help"});
  std::vector<Words> examples = examples_in(overview);
  const Words commands = section(overview, "Commands:");
  ASSERT_GE(commands.size(), 7);
  for (const std::string& row : commands) {
    std::string command;
    std::istringstream(row) >> command;
    const std::vector<Words> own = examples_in(output_of({command, "--help"}));
    EXPECT_GE(own.size(), 2) << command;
    for (const Words& example : own) {
      EXPECT_EQ(example.at(0), command);
      examples.push_back(example);
    }
  }
  for (const Words& example : examples) {
    // Neither an error, nor a notice that a flag has no effect.
    ::testing::internal::CaptureStderr();
    output_of(example);
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "") << ::testing::PrintToString(example);
  }
}

}  // namespace
}  // namespace plimsoll
