add_executable(scull_cli main.c answers.c bus_error.c devices.c help.c progress.c replicas.c)
target_link_libraries(scull_cli PRIVATE scull_static Threads::Threads m)
file(RELATIVE_PATH plugins ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/scull-plugins)
target_compile_definitions(scull_cli PRIVATE PLUGINS_FROM_COMMAND="${plugins}")
set_target_properties(scull_cli PROPERTIES OUTPUT_NAME scull
                                           RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
