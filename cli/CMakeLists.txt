add_executable(scull_cli main.c help.c progress.c)
target_link_libraries(scull_cli PRIVATE scull_static m)
set_target_properties(scull_cli PROPERTIES OUTPUT_NAME scull
                                           RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS scull_cli)
