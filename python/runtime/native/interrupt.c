// Python's handler of SIGINT only notes the signal, for the main thread to act on when it next runs
// bytecode. So while that thread is in the library, a handler in front of Python's cancels its call.
#include "native.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

static pthread_t main_thread;
static artifactd_cancel interrupted;
static struct sigaction previous;
static bool installed;

static bool is_function(const struct sigaction *action) { return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN; }

static void on_interrupt(int number, siginfo_t *info, void *context) {
  int saved = errno;
  if (previous.sa_handler == SIG_DFL) {
    sigaction(number, &previous, NULL);
    raise(number);
  } else if (is_function(&previous)) {
    if (previous.sa_flags & SA_SIGINFO)
      previous.sa_sigaction(number, info, context);
    else
      previous.sa_handler(number);
    artifactd_request_cancel(&interrupted);
  }
  errno = saved;
}

static void uninstall(void) {
  if (installed) sigaction(SIGINT, &previous, NULL);
  installed = false;
}

static void install(void) {
  // Go requires SA_ONSTACK of every handler that may run on one of its threads.
  static const struct sigaction action = {.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  interrupted.requested = 0;
  installed = sigaction(SIGINT, &action, &previous) == 0;
  if (!is_function(&previous)) uninstall();
}

static void after_fork_in_child(void) {
  uninstall();
  main_thread = pthread_self();
}

bool prepare_interrupts(void) {
  PyObject *threading = PyImport_ImportModule("threading");
  PyObject *thread = threading == NULL ? NULL : PyObject_CallMethod(threading, "main_thread", NULL);
  PyObject *ident = thread == NULL ? NULL : PyObject_GetAttrString(thread, "ident");
  if (ident != NULL) main_thread = (pthread_t)PyLong_AsUnsignedLong(ident);
  Py_XDECREF(ident);
  Py_XDECREF(thread);
  Py_XDECREF(threading);
  pthread_atfork(NULL, NULL, after_fork_in_child);
  return !PyErr_Occurred();
}

bool call_library(library_call call, void *arguments) {
  bool is_main = pthread_equal(pthread_self(), main_thread);
  for (;;) {
    if (is_main) install();
    PyThreadState *state = PyEval_SaveThread();
    artifactd_error *error = call(arguments, is_main ? &interrupted : NULL);
    PyEval_RestoreThread(state);
    if (is_main) uninstall();
    if (error == NULL) return true;
    // If the program's handler raises nothing, the call starts again, as a system call would (PEP 475).
    bool again = is_main && interrupted.requested;
    if (PyErr_CheckSignals() != 0)
      again = false;
    else if (!again)
      raise_error(error->reason, text(error->message));
    artifactd_free(error);
    if (!again) return false;
  }
}
