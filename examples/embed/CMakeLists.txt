# A project of its own: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(embed C CXX)

find_package(qatc 0.2 REQUIRED)

add_executable(describe describe.c)
target_link_libraries(describe qatc::runtime)

add_executable(classify classify.cc)
target_link_libraries(classify qatc::runtime)

add_executable(calibrate ../calibrate.cc)
target_include_directories(calibrate PRIVATE ../..)
target_link_libraries(calibrate qatc::qatc)
