#include "harness/doctor/modules.hpp"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

namespace lockstep {
namespace {

constexpr size_t deepest_stack = 128;

// The standard search for debugging information would also ask servers for it.
const Dwfl_Callbacks callbacks{.find_elf = dwfl_linux_proc_find_elf,
                               .find_debuginfo = dwfl_build_id_find_debuginfo};

std::string file_name(const char* path) { return std::filesystem::path(path).filename(); }

/// Without its parameters, which can fill a screen.
std::string function_name(const std::string& symbol) {
  std::string name = symbol.substr(0, symbol.find('@'));
  const std::unique_ptr<char, void (*)(void*)> plain(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr,
      std::free);
  if (!plain) return name;
  name = plain.get();
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  for (size_t at = 0; (at = name.find(anonymous)) != std::string::npos;) {
    name.erase(at, anonymous.size());
  }
  std::string brief;
  int depth = 0;
  for (const char c : name) {
    if ((c == ')' || c == '>') && depth > 0) --depth;
    if (depth == 0) brief += c;
    if (c == '(' || c == '<') ++depth;
  }
  return brief;
}

void read_section(Elf* elf, Elf_Scn* section, GElf_Addr bias, bool (*wanted)(std::string_view),
                  Module& module) {
  GElf_Shdr header{};
  if (!gelf_getshdr(section, &header)) return;
  const auto text = [&](size_t offset) {
    const char* found = elf_strptr(elf, header.sh_link, offset);
    return found ? found : "";
  };
  if (header.sh_type == SHT_DYNAMIC) {
    GElf_Dyn entry{};
    for (int i = 0; gelf_getdyn(elf_getdata(section, nullptr), i, &entry); ++i) {
      if (entry.d_tag == DT_SONAME) module.soname = text(entry.d_un.d_val);
      if (entry.d_tag == DT_NEEDED) module.needs.emplace_back(text(entry.d_un.d_val));
    }
  } else if (header.sh_type == SHT_INIT_ARRAY) {
    for (uint64_t at = 0; at < header.sh_size; at += sizeof at) {
      module.constructors.push_back(bias + header.sh_addr + at);
    }
  } else if (header.sh_type == SHT_DYNSYM || header.sh_type == SHT_SYMTAB) {
    GElf_Sym symbol{};
    for (int i = 0; gelf_getsym(elf_getdata(section, nullptr), i, &symbol); ++i) {
      if (symbol.st_shndx == SHN_UNDEF || !wanted(text(symbol.st_name))) continue;
      module.symbols[text(symbol.st_name)] = symbol.st_value + bias;
    }
  }
}

}  // namespace

ProcessImage::ProcessImage(pid_t pid) : pid_(pid), session_(dwfl_begin(&callbacks), dwfl_end) {
  dwfl_linux_proc_report(session_.get(), pid);
  dwfl_report_end(session_.get(), nullptr, nullptr);
}

std::vector<Module> ProcessImage::modules(bool (*wanted)(std::string_view)) const {
  std::vector<Dwfl_Module*> loaded;
  const auto collect = [](Dwfl_Module* module, void**, const char*, Dwarf_Addr, void* list) {
    static_cast<std::vector<Dwfl_Module*>*>(list)->push_back(module);
    return int(DWARF_CB_OK);
  };
  dwfl_getmodules(session_.get(), collect, &loaded, 0);
  std::vector<Module> modules;
  for (Dwfl_Module* module : loaded) {
    const std::string path =
        dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    GElf_Addr bias = 0;
    Elf* elf = path.starts_with("/dev/") ? nullptr : dwfl_module_getelf(module, &bias);
    Module found{.path = path};
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
      read_section(elf, section, bias, wanted, found);
      found.readable = true;
    }
    modules.push_back(std::move(found));
  }
  return modules;
}

std::string ProcessImage::describe(uint64_t address) const {
  Dwfl_Module* module = dwfl_addrmodule(session_.get(), address);
  if (!module) return fmt::format("{:#x}", address);
  Dwarf_Addr start = 0;
  const char* path =
      dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
  const char* symbol = dwfl_module_addrname(module, address);
  std::string text = symbol ? function_name(symbol) : fmt::format("+{:#x}", address - start);
  int number = 0;
  Dwfl_Line* line = dwfl_module_getsrc(module, address);
  if (const char* source = dwfl_lineinfo(line, nullptr, &number, nullptr, nullptr, nullptr)) {
    text += fmt::format(" at {}:{}", file_name(source), number);
  }
  return fmt::format("{} in {}", text, file_name(path));
}

std::vector<uint64_t> ProcessImage::unwind(pid_t thread, std::string& problem) {
  std::vector<uint64_t> addresses;
  const auto collect = [](Dwfl_Frame* frame, void* list) {
    auto& found = *static_cast<std::vector<uint64_t>*>(list);
    Dwarf_Addr address = 0;
    bool interrupted = false;
    if (!dwfl_frame_pc(frame, &address, &interrupted)) return int(DWARF_CB_ABORT);
    // A return address may already belong to the next line, or the next function.
    found.push_back(interrupted ? address : address - 1);
    return int(found.size() < deepest_stack ? DWARF_CB_OK : DWARF_CB_ABORT);
  };
  if (!attached_) attached_ = dwfl_linux_proc_attach(session_.get(), pid_, false) == 0;
  if (attached_) dwfl_getthread_frames(session_.get(), thread, collect, &addresses);
  if (addresses.empty()) problem = dwfl_errmsg(-1);
  return addresses;
}

}  // namespace lockstep
