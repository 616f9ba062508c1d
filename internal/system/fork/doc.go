// Package fork keeps pipes and file locks out of the children of a C program that has loaded
// this code as a library. A child that does not exec inherits every descriptor and mapping, and
// never closes them. So a pipe's reader would wait, and a lock would last, as long as the child lives.
//
// Go's own forks always exec, and are not affected.
package fork
