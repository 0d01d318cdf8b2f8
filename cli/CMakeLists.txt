file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(difftree_cli ${sources})
set_target_properties(difftree_cli PROPERTIES OUTPUT_NAME difftree)
target_include_directories(difftree_cli PRIVATE .)
# src/ is not on the include path, so the command can use only the public headers.
target_link_libraries(difftree_cli PRIVATE difftree CLI11::CLI11 nlohmann_json::nlohmann_json
                                           difftree_fmt_headers)
target_compile_options(difftree_cli PRIVATE $<$<CONFIG:Release>:-O1>)
if(DIFFTREE_SANITIZE)
  target_compile_options(difftree_cli PRIVATE -O0)
endif()
# Optimising CLI11 triples its compile time, and it runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
precompile_headers(difftree_cli)
# It defines FMT_HEADER_ONLY, which must precede every include of fmt, and formats every number.
set_source_files_properties(text.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(main.cpp text.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(SKBUILD)
  install(TARGETS difftree_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS difftree_cli)
endif()
