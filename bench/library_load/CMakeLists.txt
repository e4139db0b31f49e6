add_executable(library_load main.cpp)
target_link_libraries(library_load PRIVATE penstock::penstock)
