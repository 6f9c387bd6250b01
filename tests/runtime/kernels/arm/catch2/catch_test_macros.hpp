// As much of Catch2 as the kernel tester uses, for the cross build, which has no Catch2 to link.
#pragma once

#include <cstdlib>
#include <iostream>
#include <sstream>
#include <vector>

namespace Catch {

template <class T>
struct StringMaker;

inline std::vector<void (*)()> cases;
inline std::vector<std::string> notes;

struct Note {
  explicit Note(const std::ostringstream& text) { notes.push_back(text.str()); }
  ~Note() { notes.pop_back(); }
};

inline void require(bool holds, const char* condition) {
  if (holds) return;
  std::cout << "failed: " << condition << "\n";
  for (const std::string& note : notes) std::cout << "  " << note << "\n";
  std::exit(1);
}

}  // namespace Catch

#define CATCH_JOIN(a, b) a##b
#define CATCH_NAME(prefix, line) CATCH_JOIN(prefix, line)
#define REQUIRE(...) Catch::require(__VA_ARGS__, #__VA_ARGS__)
#define CHECK REQUIRE
#define INFO(text) const Catch::Note CATCH_NAME(note, __LINE__)(std::ostringstream() << text)
#define TEST_CASE(name)                                                                        \
  void CATCH_NAME(test, __LINE__)();                                                           \
  const auto CATCH_NAME(entry, __LINE__) = Catch::cases.emplace_back(CATCH_NAME(test, __LINE__)); \
  void CATCH_NAME(test, __LINE__)()

[[gnu::weak]] int main() {
  for (const auto run : Catch::cases) run();
  std::cout << Catch::cases.size() << " cases passed\n";
}
