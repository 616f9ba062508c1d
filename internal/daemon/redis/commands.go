package redis

// An effect is what a command does to the objects of the selected namespace.
type effect int

const (
	handshake effect = iota + 1 // like none, but needs no token
	none                        // it concerns only the connection
	reads
	writes
)

// many stands for any number of arguments.
const many = -1

// A command is a row of the table. Its arguments are counted from 1, after its name.
type command struct {
	access           effect
	minArgs, maxArgs int
	value            int // the argument that is stored, or 0
	run              func(*session, *request) error
}

var commands = map[string]command{
	"AUTH":   {handshake, 1, 2, 0, (*session).auth},
	"CLIENT": {none, 1, many, 0, (*session).client},
	"ECHO":   {none, 1, 1, 0, (*session).ping},
	"HELLO":  {handshake, 0, many, 0, (*session).hello},
	"PING":   {none, 0, 1, 0, (*session).ping},
	"QUIT":   {handshake, 0, 0, 0, (*session).quit},
	"SELECT": {none, 1, 1, 0, (*session).selectDatabase},

	"EXISTS":   {reads, 1, many, 0, (*session).exists},
	"GET":      {reads, 1, 1, 0, (*session).get},
	"GETRANGE": {reads, 3, 3, 0, (*session).getRange},
	"MGET":     {reads, 1, many, 0, (*session).getMany},
	"PTTL":     {reads, 1, 1, 0, timeToLive(milliseconds)},
	"STRLEN":   {reads, 1, 1, 0, (*session).length},
	"TTL":      {reads, 1, 1, 0, timeToLive(seconds)},

	"DEL":     {writes, 1, many, 0, (*session).delete},
	"EXPIRE":  {writes, 2, 2, 0, expire(seconds)},
	"PERSIST": {writes, 1, 1, 0, (*session).persist},
	"PEXPIRE": {writes, 2, 2, 0, expire(milliseconds)},
	"PSETEX":  {writes, 3, 3, 3, setFor("PX")},
	"SET":     {writes, 2, many, 2, (*session).set},
	"SETEX":   {writes, 3, 3, 3, setFor("EX")},
	"SETNX":   {writes, 2, 2, 2, (*session).setIfAbsent},
	"UNLINK":  {writes, 1, many, 0, (*session).delete},
}
