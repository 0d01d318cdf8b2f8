# Every dependency is used as headers only and none appears in the public API, so an installed
# difftree needs nothing but threads. The path suffixes are those of the wheels that pip installs.
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_package(Threads REQUIRED)
find_package(xsimd 14 REQUIRED)
find_package(fmt 12 CONFIG REQUIRED PATH_SUFFIXES cmeel.prefix/lib/cmake/fmt)
find_package(nlohmann_json 3.12 CONFIG REQUIRED
             PATH_SUFFIXES pgm_build_deps/nlohmann_json/share/cmake/nlohmann_json)
if(DIFFTREE_BUILD_CLI)
  find_package(CLI11 2.7 CONFIG REQUIRED PATH_SUFFIXES pgm_build_deps/cli11/share/cmake/CLI11)
endif()

# fmt::fmt would link a shared library, and fmt::fmt-header-only would compile fmt in every source.
add_library(difftree_fmt_headers INTERFACE)
target_include_directories(difftree_fmt_headers SYSTEM INTERFACE
                           $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)

# The include paths and definitions of the library's own sources, bindings and tests.
add_library(difftree_internal INTERFACE)
target_include_directories(difftree_internal INTERFACE
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(difftree_internal INTERFACE
                      xsimd nlohmann_json::nlohmann_json difftree_fmt_headers)
target_compile_definitions(difftree_internal INTERFACE DIFFTREE_VERSION="${PROJECT_VERSION}")

# precompile_headers(TARGET [HEADER...]) parses the standard library once for all sources of TARGET.
# It is skipped for a unity build, which has few sources, and for a compiler cache.
function(precompile_headers target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <chrono> <cmath>
                              <filesystem> <functional> <map> <memory> <mutex> <numeric> <optional>
                              <span> <string> <thread> <variant> <vector> ${ARGN})
  endif()
endfunction()
