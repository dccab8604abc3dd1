package dev.gale.host;

import java.util.ArrayList;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;

/**
 * The incomplete tuple trees whose roots are in one executor. The outbox's lock guards an instance.
 *
 * <p>A root's id contains the id of its executor, so acks go there directly and there are no acker tasks. Each
 * tuple's id is XORed into its tree once when it is emitted and once when it is acked.
 */
final class TupleTrees {
    /** An update whose root has this bit is not an ack, and its value is {@link #FAIL} or {@link #RESET}. */
    static final long SIGNAL = Long.MIN_VALUE;
    static final long FAIL = 0;
    static final long RESET = 1;
    private static final int SEQUENCE_BITS = 43;

    enum Outcome { ACKED, FAILED, TIMED_OUT }

    static final class Tree {
        final long root;
        final Task task;
        final Object messageId;
        final long startTime;
        long checksum;
        long renewalTime;
        Outcome outcome = Outcome.ACKED;

        private Tree(long root, Task task, Object messageId, long startTime) {
            this.root = root;
            this.task = task;
            this.messageId = messageId;
            this.startTime = startTime;
            this.renewalTime = startTime;
        }
    }

    /** The trees in the order of their timeouts. */
    private final LinkedHashMap<Long, Tree> pending = new LinkedHashMap<>();
    private List<Tree> resolved = new ArrayList<>();
    private long nextRoot;

    TupleTrees(int executor) {
        nextRoot = (long) executor << SEQUENCE_BITS;
    }

    static int getExecutor(long root) {
        return (int) ((root & ~SIGNAL) >>> SEQUENCE_BITS);
    }

    Tree createTree(Task task, Object messageId, long now) {
        return new Tree(nextRoot++, task, messageId, now);
    }

    /** Starts to track {@code tree}, whose checksum must have the ids of the tuples that were emitted for it. */
    void trackTree(Tree tree) {
        if (tree.checksum == 0) {
            resolved.add(tree);
        } else {
            pending.put(tree.root, tree);
            tree.task.pendingCount++;
        }
    }

    /** Applies pairs of a root and a value. An update of a tree that is already resolved has no effect. */
    void applyUpdates(long[] updates, long now) {
        for (int index = 0; index < updates.length; index += 2) {
            Tree tree = pending.get(updates[index] & ~SIGNAL);
            long value = updates[index + 1];
            if (tree == null) {
                continue;
            }
            if (updates[index] == tree.root) {
                tree.checksum ^= value;
                if (tree.checksum == 0) {
                    resolveTree(pending.remove(tree.root), Outcome.ACKED);
                }
            } else if (value == FAIL) {
                resolveTree(pending.remove(tree.root), Outcome.FAILED);
            } else {
                tree.renewalTime = now;
                pending.put(tree.root, pending.remove(tree.root));
            }
        }
    }

    /** Fails the trees that were started or renewed before {@code cutoffTime}. */
    void expireTrees(long cutoffTime) {
        for (Iterator<Tree> trees = pending.values().iterator(); trees.hasNext(); ) {
            Tree tree = trees.next();
            if (tree.renewalTime - cutoffTime >= 0) {
                return;
            }
            trees.remove();
            resolveTree(tree, Outcome.TIMED_OUT);
        }
    }

    private void resolveTree(Tree tree, Outcome outcome) {
        tree.outcome = outcome;
        tree.task.pendingCount--;
        resolved.add(tree);
    }

    /** Without the lock, this may miss a tree that another thread has just resolved. */
    boolean hasResolved() {
        return !resolved.isEmpty();
    }

    /** Returns the trees that were resolved since the previous call. */
    List<Tree> takeResolved() {
        if (resolved.isEmpty()) {
            return List.of();
        }
        List<Tree> taken = resolved;
        resolved = new ArrayList<>();
        return taken;
    }
}
