#include "bisect/runner/line_log.hpp"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"

namespace lockstep::bisect {

bool LineLog::resume(const std::function<void(const std::string& line)>& take) {
  const std::string text = fs::exists(path_) ? File(path_, O_RDONLY).read() : "";
  size_t start = 0;
  // A last line with no newline was torn by a kill, and its run is repeated.
  for (int number = 1; text.find('\n', start) != std::string::npos; ++number) {
    const std::string line = text.substr(start, text.find('\n', start) - start);
    try {
      const auto json = nlohmann::json::parse(line, nullptr, false);
      require(json.is_object(), "the line is not a JSON object");
      if (json.contains("finished")) return false;
      if (number > 1) {
        take(line);
      } else {
        require(json.value("format", "") == format_, "the file is not a journal of this command");
        require(json.at("version") == version_,
                "the journal has version {}, and this program reads version {}",
                json.at("version").dump(), version_);
      }
    } catch (const std::exception& error) {
      fail("{}:{}: {}; mend the journal, or start again with --fresh", path_.string(), number,
           error.what());
    }
    start += line.size() + 1;
  }
  if (start == 0) return false;
  file_ = std::make_unique<File>(path_, O_WRONLY | O_APPEND);
  file_->truncate(start);
  return true;
}

void LineLog::start(const std::string& key, const std::string& settings) {
  fs::path numbered = path_;
  for (int number = 1; fs::exists(numbered); ++number) {
    numbered = fs::path(path_).replace_extension(fmt::format("{}.jsonl", number));
  }
  if (numbered != path_) fs::rename(path_, numbered);
  file_ = std::make_unique<File>(path_, O_WRONLY | O_CREAT | O_APPEND);
  append(
      fmt::format(R"({{"format":"{}","{}":{},"version":{}}})", format_, key, settings, version_));
}

void LineLog::append(const std::string& line) const {
  file_->write(line + '\n');
  file_->sync();
}

void LineLog::finish() const { append(R"({"finished":true})"); }

}  // namespace lockstep::bisect
