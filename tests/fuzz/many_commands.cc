// The qatc command, once for each line of its input, so that LibTorch starts only once. Tabs
// separate the arguments, and each answer ends in a line such as "exit 0".

#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "tools/command_line.h"

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<std::string> words = {"qatc"};
    std::istringstream fields(line);
    for (std::string word; std::getline(fields, word, '\t');) words.push_back(word);
    std::vector<char*> arguments;
    arguments.reserve(words.size());
    for (std::string& word : words) arguments.push_back(word.data());
    const int code =
        qatc::tools::run_command_line(static_cast<int>(words.size()), arguments.data());
    std::cout << "\nexit " << code << '\n' << std::flush;
  }
}
