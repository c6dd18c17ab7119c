// Help, and the suggestions for mistyped names.

#include <iterator>

#include "harness/cli/parser.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

TEST(Usage, EveryCommandsHelpHasAnExampleThatParses) {
  for (const cli::Command& command : registered<cli::Command>()) {
    const Outcome help = lockstep({command.name, "--help"});
    EXPECT_EQ(help.exit, 0);
    EXPECT_THAT(help.out, HasSubstr("Example: " + command.example));
    EXPECT_EQ(lockstep({"help", command.name}).out, help.out);
    EXPECT_THAT(lockstep({"--help"}).out, HasSubstr(command.summary));

    std::ostringstream ignored;
    cli::Console console(ignored, ignored);
    const std::vector<std::string> words = words_of(command.example);
    const auto invocation = cli::parse({words.begin() + 1, words.end()}, console);
    EXPECT_EQ(invocation.value_or(cli::Invocation{}).command, command.name);
  }
}

TEST(Usage, EveryCommandSuggestsTheNearestFlag) {
  for (const cli::Command& command : registered<cli::Command>()) {
    const Outcome outcome = lockstep({command.name, "--thraeds", "2"});
    EXPECT_EQ(outcome.exit, 2) << command.name;
    EXPECT_THAT(outcome.err, HasSubstr("'--thraeds'; did you mean '--threads'?")) << command.name;
  }
}

TEST(Usage, AMistypedFlagLeavesNoEarlierPassAndSpoilsNothingElse) {
  const Scratch scratch;
  const std::string json = scratch / "r.json";
  const std::string xml = scratch / "r.xml";
  const auto check = [&](const char* flag, const std::string& file) {
    return lockstep({"check", "relu/small", flag, "cpu", "--json", file, "--junit=" + xml}).exit;
  };
  ASSERT_EQ(check("--backend", json), 0);
  EXPECT_EQ(lockstep({"merge", json, "--json", json}).exit, 2);
  EXPECT_THAT(read_file(json), HasSubstr(R"("verdict": "pass")"));
  EXPECT_EQ(check("--backnd", json), 2);
  EXPECT_THAT(read_file(json), HasSubstr(R"("verdict": "error")"));
  EXPECT_THAT(read_file(xml), HasSubstr(R"(errors="1")"));
  const std::string notes = scratch.write("notes.json", "[1]");
  EXPECT_EQ(check("--backnd", notes), 2);
  EXPECT_EQ(read_file(notes), "[1]");
}

TEST(Usage, ANameCannotReorderTheLineThatShowsIt) {
  const std::string reversing{'a', char(0xE2), char(0x80), char(0xAE), 'b'};
  EXPECT_THAT(lockstep({"train", reversing}).err, HasSubstr("a\\u202eb"));
}

TEST(Usage, ANameCannotForgeALine) {
  for (const char* name : {"a\nPASS  all agree\n::error::x", "a\r##[error]x\u2028PASS"}) {
    EXPECT_THAT(lockstep({"train", name}).err,
                Not(testing::ContainsRegex("[\r\n] *(PASS|::)|##\\[|\u2028")));
  }
  std::ostringstream out;
  cli::Console(out, out).verdict("FAIL", "a", {"::error::x", "PASS  b"});
  EXPECT_EQ(out.str(), "FAIL  a\n      | ::error::x\n      | PASS  b\n");
}

TEST(Usage, NoOutputReplacesAFileOfAnotherKindOrLeavesAnEarlierPass) {
  const Scratch scratch;
  const std::string check = "check relu/small --op relu --backend cpu";
  const std::string result = scratch / "r.json";
  ASSERT_EQ(lockstep_line(check + " --json " + result).exit, 0);
  const std::string notes = scratch.write("notes", "{\"mine\": 1}");
  for (const auto& [line, file] : std::map<std::string, std::string>{{check + " --junit", notes},
                                                                     {"train xor --json", notes},
                                                                     {"report a --html", notes},
                                                                     {"report a --markdown", notes},
                                                                     {"report a --json", result},
                                                                     {"merge a --json", result}}) {
    const std::string before = read_file(file);
    EXPECT_THAT(lockstep_line(join({line, file}, " ")), exits(2, "so it is not overwritten"))
        << line;
    EXPECT_EQ(read_file(file), before) << line;
  }
  EXPECT_EQ(lockstep_line(check + " --json " + result + " --junit /dev/full").exit, 2);
  EXPECT_EQ(read_json(result)["verdict"], "error");
  // A folder in the draft's place makes the write fail, as a full disk would.
  std::filesystem::create_directories(fmt::format("{}.{}.tmp/x", result, getpid()));
  EXPECT_EQ(lockstep_line(check + " --json " + result).exit, 2);
  EXPECT_EQ(read_file(result), "");
}

TEST(Usage, AnInternalErrorIsNoRegression) {
  plant("relu", [](auto&&...) { throw std::out_of_range("map::at"); });
  EXPECT_THAT(lockstep_line("check relu/small --op relu --backend planted"),
              exits(2, "internal error"));
}

TEST(Usage, AMistypedNameSuggestsTheNearest) {
  for (const auto& [line, meant] : std::map<std::string, std::string>{
           {"mrege", "merge"},
           {"--verison", "--version"},
           {"check --bakend=cpu", "--backend"},
           {"check -suite full", "--suite"},
           {"gate --min-slow 0.1", "--min-slowdown"},
           {"check --suite ful", "full"},
           {"check --dtype bf61", "bf16"},
           {"check --op relu --require opncl", "opencl"},
           {"fuzz sofmax", "softmax"},
           {"fuzz relu --backend cpu --kernel cpu/smid", "cpu/simd"},
           {"train xor --backend cppu", "cpu"},
           {"train xor --backend cdua", "cuda"},
           {"train mpl", "mlp"},
           {"util lenett", "lenet"},
           {"golden verfy", "verify"},
           {"bench train_stp --list --backend cpu", "train_step"},
           {"gate --base HEAD --only sped", "speed"},
           {"bisect --good a --bad b --run true --worse hihger", "higher"}}) {
    const Outcome outcome = lockstep(words_of(line));
    EXPECT_GE(outcome.exit, 2) << line;
    EXPECT_THAT(outcome.err, HasSubstr("did you mean '" + meant + "'?")) << line;
  }
}

}  // namespace
}  // namespace lockstep
