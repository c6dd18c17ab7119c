#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct Dwfl;

namespace lockstep {

/// A program or a shared library in a process's memory.
struct Module {
  std::string path;
  bool readable = false;  ///< If its file is not, nothing below is known.
  std::string soname;
  std::vector<std::string> needs;      ///< The sonames that it was linked against.
  std::vector<uint64_t> constructors;  ///< Where the address of each lies.
  /// The addresses of the symbols that it defines, as far as they were asked for.
  std::map<std::string, uint64_t> symbols;
};

/// The code of another process, or of this one, as libdw reads it from its files.
class ProcessImage {
 public:
  explicit ProcessImage(pid_t pid);

  std::vector<Module> modules(bool (*wanted)(std::string_view symbol)) const;
  /// "function at file.c:12 in libname.so", as far as that is known.
  std::string describe(uint64_t address) const;
  /// The code addresses on a thread's stack, innermost first. This stops the thread for a moment.
  /// If there are none, `problem` says why.
  std::vector<uint64_t> unwind(pid_t thread, std::string& problem);

 private:
  pid_t pid_;
  std::shared_ptr<Dwfl> session_;
  bool attached_ = false;
};

}  // namespace lockstep
