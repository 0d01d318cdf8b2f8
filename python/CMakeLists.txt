find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE difftree difftree_internal)
precompile_headers(_core bindings/binding.hpp)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # With the newer tag, a conda Python loads the system's C++ runtime for us, and packages
  # imported afterwards then miss the symbols of conda's.
  target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
endif()
if(SKBUILD)
  nanobind_add_stub(_core_stub MODULE _core OUTPUT _core.pyi DEPENDS _core
                    PYTHON_PATH $<TARGET_FILE_DIR:_core>)
  install(TARGETS _core DESTINATION difftree)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION difftree)
endif()
