cmake_minimum_required(VERSION 3.22)
project(example LANGUAGES CXX)

# With -DPENSTOCK_GIT=URL it builds the library from source. Otherwise it finds an installed one.
if(PENSTOCK_GIT)
  include(FetchContent)
  FetchContent_Declare(penstock GIT_REPOSITORY "${PENSTOCK_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(penstock)
else()
  find_package(penstock 0.1 REQUIRED)
endif()

add_executable(example main.cpp)
target_link_libraries(example PRIVATE penstock::penstock)
