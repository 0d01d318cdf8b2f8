# A project of its own, which needs only an installed difftree.
cmake_minimum_required(VERSION 3.25)
project(difftree_example LANGUAGES CXX)

find_package(difftree 0.1 REQUIRED)
add_executable(main_job main_job.cpp)
target_link_libraries(main_job PRIVATE difftree::difftree)
